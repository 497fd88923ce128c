//! The few calls of Kubernetes' Container Runtime Interface that prove a handler works.
//!
//! ```no_run
//! # async fn example() -> Result<(), shimwright_cri::Error> {
//! let cri = shimwright_cri::Client::connect("/run/containerd/containerd.sock".as_ref()).await?;
//! let status = cri.status().await?;
//! assert!(status.handlers.contains_key("crun"));
//!
//! let probe = cri.run_probe("crun", status.cgroup_driver).await?;
//! println!("its first process is {:?}", cri.sandbox_pid(&probe).await?);
//! cri.remove_probes().await?;
//! # Ok(()) }
//! ```

mod client;
mod containerd;
mod crio;
mod sandbox;
mod status;
mod tasks;
mod wire;

pub use client::{CgroupDriver, Client, Error, KUBERNETES_NAMESPACE};
pub use containerd::{TaskId, TaskState};
pub use crio::crio_config;
pub use sandbox::{Sandbox, SandboxHandler, SandboxId};
pub use status::{ContainerdSettings, LoadedHandler, Status};
