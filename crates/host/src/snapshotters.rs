//! Snapshotters, as systemd services that are up before the daemon.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;

use camino::Utf8Path;
use serde::{Deserialize, Serialize};
use shimwright_api::Name;
use shimwright_containerd_config as containerd;

use crate::daemon::{Daemon, unsupported};
use crate::journal::{Scratch, Swap};
use crate::record::Record;
use crate::root::Root;
use crate::service::Manager;
use crate::service::systemd::Systemd;
use crate::{Change, Error, Host, units};

/// For a root at rest: every unit that may be the one to run containerd.
const DAEMON_UNITS: &str = "containerd.service k3s.service k3s-agent.service rke2-server.service \
    rke2-agent.service k0scontroller.service k0sworker.service snap.microk8s.daemon-containerd.service";

/// A snapshotter that a change starts, restarts or stops.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Supervised {
    pub(crate) name: Name,
    /// Whether it has a unit before the change.
    pub(crate) before: bool,
    pub(crate) after: bool,
    /// Whether it served before the change, so that an undo must see it serve again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) was_up: bool,
}

/// What the snapshotters of a node come to.
#[derive(Default)]
pub(crate) struct Supervision {
    pub(crate) plugins: Vec<containerd::Snapshotter>,
    pub(crate) swaps: Vec<Swap>,
    pub(crate) services: Vec<Supervised>,
}

fn unit_of(name: &Name) -> String {
    format!("shimwright-snapshotter-{name}.service")
}

impl Host {
    /// Gives each snapshotter of `next` a unit, and notes it there. Only the units of the runtimes
    /// that change are touched, so that one runtime's trouble never holds up another.
    pub(crate) fn supervise(
        &self,
        daemon: Option<&Daemon>,
        systemd_cgroup: bool,
        next: &mut Record,
        changes: &[&Change],
    ) -> Result<Supervision, Error> {
        let service = daemon.and_then(Daemon::service);
        let (mut supervision, mut sockets, mut texts) =
            (Supervision::default(), BTreeMap::new(), BTreeMap::new());
        for (runtime, payload) in &next.runtimes {
            let mut placement = self.place(next, runtime, payload)?;
            placement.variables.systemd_cgroup = systemd_cgroup;
            for snapshotter in &payload.snapshotters {
                let (name, socket) =
                    (&snapshotter.name, placement.inside(snapshotter.socket.as_str()));
                if service.is_some_and(|it| it.manager != Manager::Systemd) {
                    return unsupported(format!("the snapshotter {name} needs systemd"));
                }
                let is_new = next.snapshotters.get(name) != Some(&socket)
                    && !self.root.exists(units::path(&unit_of(name)));
                if sockets.values().any(|it| *it == socket)
                    || is_new && self.is_listened_on(&socket)
                {
                    return Err(Error::Taken(socket));
                }
                if sockets.insert(name.clone(), socket.clone()).is_some() {
                    return Err(Error::Taken(units::path(&unit_of(name))));
                }
                let mut plugin = containerd::Snapshotter::new(name.as_str(), socket.as_str());
                plugin.root = snapshotter
                    .data_directory
                    .as_ref()
                    .map(|it| placement.inside(it.as_str()).into_string());
                supervision.plugins.push(plugin);
                if changes.iter().any(|it| it.name() == runtime) {
                    let program = placement.program(&snapshotter.command, &snapshotter.env);
                    let text = units::snapshotter(
                        name,
                        &program,
                        &socket,
                        service.map_or(DAEMON_UNITS, |it| &it.name),
                    );
                    texts.insert(name.clone(), Some(text));
                }
            }
        }
        texts.extend(
            next.snapshotters
                .keys()
                .filter(|it| !sockets.contains_key(*it))
                .map(|it| (it.clone(), None)),
        );
        for (name, text) in texts {
            let (unit, after) = (unit_of(&name), text.is_some());
            let (path, link) = (units::path(&unit), units::enabling_link(&unit));
            let file = self.own_file(&path, text, Scratch::Beside)?;
            let is_down = self.socket.is_some()
                && sockets.get(&name).is_some_and(|it| !self.is_listened_on(it));
            if file.changes_anything() || is_down {
                let old_socket = next.snapshotters.get(&name).filter(|_| self.socket.is_some());
                supervision.services.push(Supervised {
                    was_up: old_socket.is_some_and(|socket| self.is_listened_on(socket)),
                    name,
                    before: self.root.exists(&path),
                    after,
                });
            }
            let enabling = Swap::Link {
                before: self.root.link(&link),
                after: after.then_some(path),
                path: link,
            };
            supervision.swaps.extend([file, enabling]);
        }
        next.snapshotters = sockets;
        Ok(supervision)
    }

    fn is_listened_on(&self, socket: &Utf8Path) -> bool {
        self.root.local(socket).and_then(UnixStream::connect).is_ok()
    }
}

impl Supervised {
    /// The unit's job ends only once its socket is there.
    pub(crate) async fn restart(&self, root: &Root) -> Result<(), Error> {
        let (unit, mut systemd) = (unit_of(&self.name), Systemd::connect(root).await?);
        tracing::info!(service = unit, "starting");
        let job = systemd.restart(&unit).await?;
        match systemd.outcome_of(&job).await? {
            None => Ok(()),
            Some(result) => Err(Error::Snapshotter(
                self.name.to_string(),
                format!(
                    "did not open its socket, and its job ended as {result:?}; see `journalctl -u {unit}` on the node"
                ),
            )),
        }
    }

    pub(crate) async fn stop(&self, root: &Root) -> Result<(), Error> {
        Systemd::connect(root).await?.stop(&unit_of(&self.name)).await
    }
}
