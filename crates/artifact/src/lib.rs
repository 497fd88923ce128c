//! Fetches an archive, a program or an OCI image, checks its digest, and only then unpacks it into
//! a confined directory.
//!
//! Everything is streamed. An archive cannot write or link outside the directory, or create a
//! device or a setuid file. A [`Copier`] puts the same artifacts in another registry.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use shimwright_artifact::{Selection, Tree, Verified};
//!
//! # let scratch = tempfile::tempdir()?;
//! # let directory = scratch.path();
//! # let script = directory.join("script");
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

// Each group of modules imports only from the groups below it.

mod downloader;
mod local;

mod registry;
mod unpack;

mod http;

mod access;
mod disk;

mod digest_parsing;

mod error;

mod digest;
mod limits;

pub use access::keyring::Keyring;
pub use access::location::Location;
pub use access::network::{EnterNamespaces, Mirror, Network, NodeNetwork};
pub use digest::Digest;
pub use disk::space::{Reserve, Shortfall, Space};
pub use disk::store::Store;
pub use disk::verified::Verified;
pub use downloader::Downloader;
pub use error::Error;
pub use http::tls::Tls;
pub use limits::{MAX_BYTES, MAX_ENTRIES};
pub use registry::ping::{PingError, ping_registry};
pub use registry::push::copier::{CopiedFile, Copier, CopySettings, ExistingTag};
pub use registry::push::error::CopyError;
pub use registry::push::prefix::{BadPrefix, Prefix};
pub use registry::push::progress::{Direction, Meter, Transfer};
pub use registry::repository::{Architecture, Repository};
pub use registry::source::Source;
pub use unpack::format::decompress;
pub use unpack::kata::KataShims;
pub use unpack::selection::Selection;
pub use unpack::tree::Tree;
