//! Starts a lab: its downloads, its namespaces, its control plane and its pause image.

use crate::cache::Cache;
use crate::cluster::{Lab, require_root};
use crate::error::Result;
use crate::helper::Lifetime;
use crate::process::progress;
use crate::sandbox::Sandbox;

impl Lab {
    /// Fetches what is missing, as [`Self::up`] would.
    ///
    /// # Errors
    ///
    /// Fails without root, or if a download fails.
    pub fn fetch() -> Result {
        require_root()?;
        Cache::open().fill()
    }

    /// Fetches what is missing, and starts a cluster with no nodes. Labs of different names can
    /// run side by side.
    ///
    /// # Errors
    ///
    /// Fails without root, if a lab of this name is running, or if a download or a server fails.
    pub fn up(name: &str, lifetime: Lifetime) -> Result<Self> {
        Self::fetch()?;
        let cache = Cache::open();
        progress("Starting etcd, the API server and a registry");
        let lab = Self { sandbox: Sandbox::start(name, lifetime)?, cache };
        lab.start_control_plane()?;
        lab.push_busybox()?;
        Ok(lab)
    }
}
