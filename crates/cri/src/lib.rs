//! The few calls that Shimwright makes to a node's daemon, to see what it has loaded and to prove
//! that a handler works. Most are of Kubernetes' Container Runtime Interface (CRI). The others are
//! of containerd's and CRI-O's own APIs.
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

// Each group of modules imports only from the groups below it.

mod calls;

mod client;
mod sandbox;

mod error;
mod service;
mod status;
mod wire;

pub use calls::container::{Container, ContainerState, ContainerStatus, ExecOutput, Exit};
pub use calls::containerd::{TaskId, TaskState};
pub use calls::crio::crio_config;
pub use calls::stored_images::{StoredImage, StoredLayer};
pub use client::Client;
pub use error::Error;
pub use sandbox::{Sandbox, SandboxHandler, SandboxId};
pub use service::KUBERNETES_NAMESPACE;
pub use status::{CgroupDriver, ContainerdSettings, LoadedHandler, Status};
