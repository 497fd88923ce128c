//! Asks the daemon about itself.

use crate::client::{Client, QUERY_TIMEOUT};
use crate::error::Error;
use crate::service::Service;
use crate::status::{CgroupDriver, Status};
use crate::wire;

impl Client {
    /// What the daemon has loaded. An answer means that CRI is up.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may, or with [`Error::UnknownStatus`] if the answer lists
    /// no handlers in a known form.
    pub async fn status(&self) -> Result<Status, Error> {
        let request = wire::StatusRequest { verbose: true };
        let response: wire::StatusResponse =
            self.call(Service::Runtime, "Status", request, QUERY_TIMEOUT).await?;
        let config = response.info.get("config").map_or("", String::as_str);
        match Status::of_containerd(config) {
            // containerd 1 lists its handlers only in its config.
            Ok(status) if response.runtime_handlers.is_empty() => Ok(status),
            // containerd 2 works the cgroup driver out itself, so ask for the answer that the
            // kubelet gets.
            Ok(status) => Ok(Status { cgroup_driver: self.cgroup_driver().await?, ..status }),
            Err(cause) if response.runtime_handlers.is_empty() => Err(Error::UnknownStatus(cause)),
            // CRI-O's status has no config of containerd's, and lists only the handlers' names.
            Err(_) => {
                let names = response.runtime_handlers.into_iter().map(|handler| handler.name);
                Ok(Status::of_names(names, self.cgroup_driver().await?))
            }
        }
    }

    /// The daemon's own version.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may.
    pub async fn version(&self) -> Result<String, Error> {
        Ok(self.identity().await?.runtime_version)
    }

    /// The version of the running daemon, if that is containerd.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may.
    pub async fn containerd_version(&self) -> Result<Option<String>, Error> {
        let response = self.identity().await?;
        Ok((response.runtime_name == "containerd").then_some(response.runtime_version))
    }

    async fn identity(&self) -> Result<wire::VersionResponse, Error> {
        self.call(Service::Runtime, "Version", (), QUERY_TIMEOUT).await
    }

    async fn cgroup_driver(&self) -> Result<CgroupDriver, Error> {
        let response: wire::RuntimeConfigResponse =
            self.call(Service::Runtime, "RuntimeConfig", (), QUERY_TIMEOUT).await?;
        let is_systemd =
            response.linux.is_some_and(|linux| linux.cgroup_driver == wire::DRIVER_SYSTEMD);
        Ok(if is_systemd { CgroupDriver::Systemd } else { CgroupDriver::Cgroupfs })
    }
}
