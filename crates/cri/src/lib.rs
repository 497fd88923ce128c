//! The few calls of Kubernetes' Container Runtime Interface that prove a handler works.
//!
//! ```no_run
//! # async fn example() -> Result<(), shimwright_cri::Error> {
//! let cri = shimwright_cri::Client::connect("/run/containerd/containerd.sock".as_ref()).await?;
//! let status = cri.status().await?;
//! assert!(status.handlers.contains_key("crun"));
//!
//! if let Some(container) = cri.find_container("web-0", "nginx").await? {
//!     let limit = std::time::Duration::from_secs(10);
//!     println!("{}", cri.exec_sync(&container, &["nginx", "-v"], limit).await?.printed);
//! }
//! # Ok(()) }
//! ```

mod client;
mod container;
mod containerd;
mod crio;
mod sandbox;
mod status;
mod tasks;
mod wire;

pub use client::{CgroupDriver, Client, Error, KUBERNETES_NAMESPACE};
pub use container::{Container, ContainerState, ContainerStatus, ExecOutput, Exit};
pub use containerd::{TaskId, TaskState};
pub use crio::crio_config;
pub use sandbox::{Sandbox, SandboxHandler, SandboxId};
pub use status::{ContainerdSettings, LoadedHandler, Status};
