//! A real Kubernetes cluster on one Debian machine, as root, with no container engine.
//!
//! Everything runs in the lab's own PID, mount and network namespaces, with no route out. When the
//! first process of those namespaces ends, the kernel removes every process, mount and interface.
//!
//! Some steps run in fresh processes, for which the lab starts the current program again. So a
//! program that uses the lab must call [`run_helper_if_asked`] first.

mod addresses;
mod cache;
mod cgroups;
mod cluster;
mod control_plane;
mod error;
mod files;
mod fixtures;
mod helper;
mod helper_main;
mod kernel;
mod machine;
mod node;
mod pki;
mod process;
mod prometheus;
mod proxy;
mod registry;
mod sandbox;
mod startup;
mod wait;
mod web_server;

pub use addresses::REGISTRY;
pub use cache::Containerd;
pub use cache::real::RealRuntime;
pub use cgroups::{Driver, has_cgroup_v2};
pub use cluster::{Lab, NAMESPACE, require_root};
pub use error::{LabError, Result};
pub use fixtures::{BUILDER_IMAGE, BUSYBOX_IMAGE, Served, WASM_GREETING};
pub use helper::Lifetime;
pub use helper_main::run_helper_if_asked;
pub use kernel::{HAS_MACHINES, Kernel};
pub use machine::{Boot, Machine};
pub use node::{Node, NodeSpec, OTHER_INIT, Platform, Storage};
pub use process::{Run, is_root, progress};
pub use prometheus::{Prometheus, Sample};
pub use registry::{PASSWORD, PrivateRegistry, SigningKey, USER};
pub use wait::{eventually, within};
pub use web_server::WebServer;
