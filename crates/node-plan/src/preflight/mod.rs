//! Whether a restart of the daemon would harm a pod, going by what the host has observed.
//!
//! [`PlannedRestart`] says what is to be compared, and compares the configs. [`UnitCommand`] does
//! that for the daemon's unit, and [`shims`] for containerd's running tasks. [`reload`] judges a
//! reload of systemd.

mod command;
mod deleted;
mod generated;
mod listeners;
mod loaded;
mod planned_restart;
pub mod reload;
pub mod shims;
mod unit;
mod unloaded;
mod unloaded_edit;

pub use self::command::{EnvironmentFile, UnitEnvironment};
pub use self::listeners::{DaemonNetwork, LocalAddresses, TcpListener, obstacle_to_start};
pub use self::loaded::{LoadedContainerd, LoadedHandler, RehearsedContainerd};
pub use self::planned_restart::PlannedRestart;
pub use self::unit::{UnitCheck, UnitCommand, in_kill_mode, loss_of_state};
pub use self::unloaded_edit::UnloadedEdit;
