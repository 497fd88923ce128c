//! Fetches an archive, a program or an OCI image, checks its digest, and only then unpacks it into a confined directory.
//!
//! Everything is streamed. An archive cannot write or link outside the directory, or create a
//! device or a setuid file.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use shimwright_artifact::{Selection, Tree, Verified};
//!
//! # let scratch = tempfile::tempdir()?;
//! # let (script, directory) = (scratch.path().join("script"), scratch.path());
//! std::fs::write(&script, "#!/bin/sh\n")?;
//! let digest = "sha256:a8076d3d28d21e02012b20eaf7dbf75409a6277134439025f282e368e3305abf".parse()?;
//!
//! let mut tree = Tree::open(directory)?;
//! let verified = Verified::copy(&script, &digest, &tree).await?;
//! let mut selection = Selection::default();
//! selection.to = "bin/hello".into();
//! tree.unpack(verified, &selection)?;
//! tree.finish()?;
//! assert!(directory.join("bin/hello").is_file());
//! # Ok(()) }
//! ```

mod digest;
mod error;
mod extract;
mod fetch;
mod format;
mod headers;
mod http;
mod keyring;
mod layers;
mod network;
mod registry;
mod room;
mod selection;
mod spool;
mod store;
mod tree;

pub use digest::Digest;
pub use error::Error;
pub use fetch::{Downloader, Verified};
pub use http::{EnterNamespaces, Tls};
pub use keyring::Keyring;
pub use network::{Mirror, Network, NodeNetwork};
pub use registry::{Architecture, Location, Repository, Source};
pub use room::{Reserve, Space};
pub use selection::Selection;
pub use store::Store;
pub use tree::Tree;

/// The most that one artifact may weigh, and the most that a tree may hold.
pub const MAX_BYTES: u64 = 32 << 30;
/// The most files, folders and links that a tree may hold.
pub const MAX_ENTRIES: u64 = 500_000;
