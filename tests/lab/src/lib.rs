//! A real Kubernetes cluster on one Debian machine, as root, with no container engine.
//!
//! Everything runs in the lab's own PID, mount and network namespaces, with no route out. When
//! their first process ends, the kernel takes away every process, mount and interface.
//!
//! Some steps run in fresh processes, for which the lab starts the current program again. So a
//! program that uses it must call [`run_helper_if_asked`] first.

mod cache;
mod cgroups;
mod cluster;
mod control_plane;
mod error;
mod files;
mod fixtures;
mod helper;
mod machine;
mod node;
mod pki;
mod process;
mod proxy;
mod registry;
mod sandbox;
mod wait;

pub use cache::{Containerd, RealRuntime};
pub use cgroups::{Driver, has_cgroup_v2};
pub use cluster::{Lab, require_root};
pub use control_plane::REGISTRY;
pub use error::{LabError, Result};
pub use fixtures::{BUILDER_IMAGE, BUSYBOX_IMAGE, NAMESPACE, Served, WASM_GREETING};
pub use helper::run_helper_if_asked;
pub use machine::{Boot, HAS_MACHINES, Kernel, Machine};
pub use node::{Node, NodeSpec, OTHER_INIT, Platform};
pub use process::Run;
pub use registry::{PASSWORD, PrivateRegistry, SigningKey, USER};
pub use sandbox::Lifetime;
pub use wait::{eventually, within};

/// Whether this process may start a lab.
pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Tells the user what is taking time.
pub fn progress(step: impl std::fmt::Display) {
    eprintln!("==> {step}");
}
