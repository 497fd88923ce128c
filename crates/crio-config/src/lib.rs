//! Makes the text of one drop-in that gives CRI-O runtime handlers and settings. The crate does no
//! I/O.
//!
//! ```
//! use shimwright_crio_config::{Config, Handler};
//!
//! let mut config = Config::default();
//! config.add("/etc/crio/crio.conf".into(), "[crio.runtime]\ncgroup_manager = 'systemd'\n")?;
//! let drop_in = config.drop_in(&[Handler::oci_runtime("youki", "/opt/youki")], None)?;
//! assert!(drop_in.contains("[crio.runtime.runtimes.youki]"));
//! # Ok::<(), shimwright_crio_config::Error>(())
//! ```

mod config;
mod error;
mod handler;
mod inheritance;
mod setting;

pub use config::{Config, DROP_IN};
pub use error::{Error, MAX_FILE_BYTES};
pub use handler::Handler;
pub use setting::{Setting, regrouped};
