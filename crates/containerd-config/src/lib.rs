//! Adds runtime handlers and snapshotters to containerd's config, and takes them out again byte for byte. No I/O.
//!
//! It knows config versions 1 to 4, and how each release of containerd merges imports. Text that
//! it did not write is never rewritten.
//!
//! ```
//! use std::collections::BTreeMap;
//! use shimwright_containerd_config::{Config, Footprint, Handler, Release, Wanted};
//!
//! let path = "/etc/containerd/config.toml".into();
//! let files = BTreeMap::from([("/etc/containerd/config.toml".into(), "version = 2\n".to_owned())]);
//! let config = Config::load(path, Release::new(1, 7), &files)?;
//!
//! let crun = Handler::oci_runtime("crun", "/usr/bin/crun");
//! let added = config.edit(&Footprint::default(), &Wanted::of(&[crun]))?;
//! let text = added.changes[0].after.as_deref().unwrap_or_default();
//! assert!(text.contains("runtimes.crun]"));
//! // On containerd 1.x a first handler would displace the built-in runc, so that is added too.
//! assert!(text.contains("runtimes.runc]"));
//!
//! let removed = added.config.edit(&added.footprint, &Wanted::default())?;
//! assert_eq!(removed.changes[0].after.as_deref(), Some("version = 2\n"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod adoption;
mod config;
mod defaults;
mod dump;
mod edit;
mod error;
mod generated;
mod handler;
mod layout;
mod release;
mod render;
mod settings;
mod surgery;
pub mod tables;
mod template;
mod traces;
mod values;
mod wanted;

pub use config::{Config, Files, MAX_FILE_BYTES};
pub use dump::{Dump, DumpError};
pub use edit::{Edit, FileChange, Footprint};
pub use error::Error;
pub use generated::Generator;
pub use handler::Handler;
pub use release::Release;
pub use traces::Traces;
pub use wanted::{Snapshotter, Wanted};
