//! What a rehearsal runs, and what its results mean. The host runs the isolated daemons.
//!
//! [`portable`] makes a config fit to run in isolation. [`CrioDump`] and [`check_successor`] judge
//! what a daemon has printed, and [`UneditedConfig`] says whose fault it is if a daemon fails.

mod blame;
mod crio_dump;
pub mod portable;
mod successor;

pub use self::blame::{Blame, SinceLoad, UneditedConfig};
pub use self::crio_dump::CrioDump;
pub use self::successor::{SuccessorFault, check_config_version, check_successor};
