//! The formats of the files that an installer stores on a node.
//!
//! Every later release must open them whole, so a change to how any type here is serialized needs a
//! new [`format`](mod@format) version and a fixture. The host's public results are types of their own,
//! and another crate's type is written only in its [`stored`] form.

mod daemon;
pub mod format;
mod host_file;
mod installed;
mod inventory;
mod journal;
pub mod listing;
mod modules;
pub mod salvaged;
mod service_change;
mod service_id;
mod step;
pub mod stored;
pub mod sysctl;

pub use self::daemon::{
    DaemonBinary, DaemonCommand, Engine, Manager, ProcessId, Replacement, Service, Version,
};
pub use self::host_file::HeldFile;
pub use self::installed::{Directory, Record, RegistryFile, Retired, Unproven};
pub use self::inventory::{Entry, Inventory, Origin};
pub use self::journal::Journal;
pub use self::modules::{
    Firmware, Module, ModuleChange, ModuleRole, NodeModuleChange, StagedModules,
};
pub use self::service_change::{ServiceAction, ServiceChange};
pub use self::service_id::ServiceId;
pub use self::step::{DraftPlace, Step, Swap};
pub use self::sysctl::SysctlChange;
