//! Adds runtime handlers and snapshotters to containerd's config, and takes them out again byte for
//! byte. The crate does no I/O of its own: it reads through [`Files`], and returns the changes.
//!
//! The crate knows config versions 1 to 4, and how each release of containerd merges imports. It
//! never rewrites text that it did not write.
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

// Each group of modules imports only from the groups below it.

mod dump;
pub mod footprint;
mod traces;

mod edit;

mod wanted;

mod config;

mod text;

mod duration;
mod error;
mod files;
mod keys;
mod plugin;
mod release;
pub mod spelling;
pub mod tables;

pub use config::model::Config;
pub use dump::{Dump, DumpError};
pub use edit::footprint::Footprint;
pub use edit::generator::Generator;
pub use edit::outcome::{Edit, FileChange};
pub use error::{Error, MAX_FILE_BYTES};
pub use files::Files;
pub use release::Release;
pub use text::template::lines_outside_our_block;
pub use traces::Traces;
pub use wanted::handler::Handler;
pub use wanted::request::{Snapshotter, Wanted};
pub use wanted::value::ConfigValue;
