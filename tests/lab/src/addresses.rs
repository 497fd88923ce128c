//! The fixed addresses on the lab's network.

/// The address of the control plane and of the lab's servers. Nodes use it as their gateway.
pub(crate) const ADDRESS: &str = "10.77.0.1";
/// The API server listens on its Service's own address, so pods need no kube-proxy.
pub(crate) const SERVICE_ADDRESS: &str = "10.96.0.1";
/// The registry that needs neither TLS nor credentials.
pub const REGISTRY: &str = "10.77.0.1:5000";
/// The web server that serves the tests' artifacts.
pub(crate) const FILE_SERVER: &str = "10.77.0.1:8000";
