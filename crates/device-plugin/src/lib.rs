//! A kubelet device plugin whose devices are all alike: each allocation gets the same device nodes,
//! mounts and environment.
//!
//! ```
//! use shimwright_device_plugin::{Offer, Plugin};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! # let scratch = tempfile::tempdir().unwrap();
//! # let folder = scratch.path();
//! // On a node, `folder` is /var/lib/kubelet/device-plugins.
//! let plugin = Plugin::start(folder, "example.com/null");
//! let mut offer = Offer::default();
//! offer.count = 10;
//! offer.devices.insert("/dev/null".to_owned(), "/dev/null".into());
//! plugin.offer(offer);
//! plugin.withdraw();
//! # }
//! ```

mod kubelet;
mod offer;
mod plugin;
mod registration;
mod service;
mod wire;

pub use kubelet::pods_using;
pub use offer::Offer;
pub use plugin::Plugin;
pub use shimwright_grpc::Error;
