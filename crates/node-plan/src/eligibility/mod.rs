//! Decides whether a node can have a payload, and which of its handlers.

mod family;
mod own_runc;
mod rules;
mod supplied_daemon;

pub use self::family::Family;
pub use self::own_runc::{OwnRuntime, asks_for_runc};
pub use self::rules::{
    Capabilities, Cgroups, CriCapabilities, LeftOut, LiveCapabilities, Narrowed,
    asks_for_containerd, depends_on_cri, requirements,
};
pub(crate) use self::supplied_daemon::needs_replacement;
pub use self::supplied_daemon::{containerd_to_judge, supplied_containerd};
