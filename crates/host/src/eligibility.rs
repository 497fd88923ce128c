//! Holds a payload's `requires` against the node.

use shimwright_api::{Name, Payload, Requires};

use crate::daemon::{Engine, Version};
use crate::transaction::Transaction;
use crate::{Change, Error, Host, LeftOut};

/// The facts that `requires` asks about. What is not known passes.
pub(crate) struct Facts<'a> {
    host: &'a Host,
    kernel: String,
    containerd: Option<Version>,
}

impl Facts<'_> {
    /// What the node lacks, in words.
    fn lack(&self, requires: &Requires) -> Option<String> {
        if let Some(version) = self.containerd.filter(|it| !requires.admits_containerd(it.0)) {
            return requires
                .containerd
                .as_ref()
                .map(|it| format!("containerd {version} is not {it}"));
        }
        // A root at rest boots on a machine that we know nothing of.
        self.host.socket.as_ref()?;
        match requires.devices.iter().find(|it| !self.host.root.exists(it.as_str())) {
            Some(device) => Some(format!("the node has no {device}")),
            None if requires.admits_kernel(&self.kernel) => None,
            None => requires
                .kernel
                .as_ref()
                .map(|it| format!("the kernel {} does not match {it}", self.kernel)),
        }
    }

    /// The payload with only the handlers that the node can have, and why it cannot have the rest.
    pub(crate) fn narrow(&self, payload: Payload) -> Result<(Payload, Vec<LeftOut>), Error> {
        if let Some(lack) = self.lack(&payload.requires) {
            return Err(Error::Unmet(lack));
        }
        let lacks_modules =
            !payload.kernel_modules.is_empty() && payload.modules_for(&self.kernel).is_none();
        if lacks_modules && self.host.socket.is_some() {
            return Err(Error::Unmet(format!(
                "no mapping of kernelModules matches the kernel {}",
                self.kernel
            )));
        }
        let mut left_out = Vec::new();
        let payload = payload.meeting(|handler| {
            let lack = self.lack(&handler.requires);
            left_out.extend(
                lack.iter().map(|why| LeftOut { handler: handler.name.clone(), why: why.clone() }),
            );
            lack.is_none()
        });
        if payload.handlers.is_empty() && !left_out.is_empty() {
            return Err(Error::Unmet(LeftOut::describe(&left_out)));
        }
        Ok((payload, left_out))
    }
}

impl Host {
    /// `daemon` is the one whose config is edited, if there is such a one.
    pub(crate) async fn facts(
        &self,
        payload: &Payload,
        daemon: Option<&crate::daemon::Daemon>,
    ) -> Result<Facts<'_>, Error> {
        let containerd = match (daemon, &self.socket) {
            _ if !asks_for_containerd(payload) => None,
            (Some(daemon), _) if matches!(daemon.engine, Engine::Crio { .. }) => None,
            // The one that is supplied is held against them once it is there.
            (Some(daemon), _) if daemon.is_outdone_by(payload) => {
                self.ensure_replaceable(daemon).map(|()| None)?
            }
            (Some(daemon), _) => Some(daemon.binary.version),
            (None, Some(socket)) => {
                let version = socket.connect(&self.root).await?.containerd_version().await;
                version.map_err(|cause| socket.error(cause))?.as_deref().and_then(Version::find)
            }
            (None, None) => None,
        };
        Ok(Facts { host: self, kernel: crate::placement::kernel()?, containerd })
    }
}

fn asks_for_containerd(payload: &Payload) -> bool {
    let handlers = payload.handlers.iter().chain(&payload.unmet);
    handlers.map(|it| &it.requires).chain([&payload.requires]).any(|it| it.containerd.is_some())
}

impl Transaction<'_> {
    /// Checks an installed payload, and says whether the node could have more of its handlers.
    pub(crate) async fn ensure_still_eligible(
        &mut self,
        name: &Name,
        payload: &Payload,
    ) -> Result<bool, Error> {
        let left_out = self.narrow(name, payload).await?.1;
        match left_out.iter().find(|it| payload.handler(it.handler.as_str()).is_some()) {
            Some(lost) => Err(Error::Unmet(lost.to_string())),
            None => Ok(left_out.len() < payload.unmet.len()),
        }
    }

    pub(crate) async fn narrow(
        &mut self,
        name: &Name,
        payload: &Payload,
    ) -> Result<(Payload, Vec<LeftOut>), Error> {
        // First what can be told of any node, even one whose daemon cannot be edited.
        let whole = payload.clone().meeting(|_| true);
        Facts { host: self.host, kernel: crate::placement::kernel()?, containerd: None }
            .narrow(whole.clone())?;
        if asks_for_containerd(payload) {
            self.find_daemon(&[&Change::Install(name.clone(), whole.clone())]).await?;
        }
        self.host.facts(payload, self.daemon.as_ref()).await?.narrow(whole)
    }
}
