//! A node: what is really on it, and its installer around the real ledger.

use std::collections::BTreeMap;
use std::time::Instant;

use shimwright_api::{Assignment, Message, Name, Proven, Reason, State};
use shimwright_node_state::installer::{Ledger, Remains, Task};

use crate::api::{Installation, Kind};
use crate::specs::{is_broken, resolve};

#[derive(Default)]
pub(crate) struct Machine {
    pub(crate) is_down: bool,
    pub(crate) boot: usize,
    pub(crate) installed: BTreeMap<Name, Proven>,
    /// The handler of each pod.
    pub(crate) pods: Vec<Name>,
    pub(crate) installer: Option<Installer>,
}

pub(crate) struct Installer {
    /// Its NodeInstallation, as it last saw it.
    seen: Installation,
    ledger: Ledger,
    /// What it has begun, and not finished.
    tasks: Vec<(Task, Assignment)>,
}

impl Installer {
    /// Says whether the orders are still those that it has seen.
    fn report(&self, name: &str, server: &mut Kind<Installation>) -> bool {
        let status = Some(self.ledger.status());
        let Some(stored) = server.get(name).filter(|it| it.uid == self.seen.uid) else {
            return false;
        };
        let is_current = stored.object.metadata.generation == self.seen.object.metadata.generation;
        if stored.object.status != status {
            server.edit(name, |it| it.object.status = status);
        }
        is_current
    }
}

impl Machine {
    pub(crate) fn boot_id(&self) -> String {
        self.boot.to_string()
    }

    pub(crate) fn is_in_mid_step(&self) -> bool {
        self.installer.as_ref().is_some_and(|it| !it.tasks.is_empty())
    }

    /// The orders that it is carrying out.
    pub(crate) fn changes(&self) -> impl Iterator<Item = &Assignment> {
        self.installer
            .iter()
            .flat_map(|it| &it.tasks)
            .filter(|it| it.0 == Task::Start)
            .map(|it| &it.1)
    }

    /// The first half of the installer's step. With `is_lagging`, its watch has told it nothing new.
    pub(crate) fn begin(
        &mut self,
        name: &str,
        server: &mut Kind<Installation>,
        is_lagging: bool,
        now: Instant,
    ) {
        if !is_lagging || self.installer.is_none() {
            let earlier = self.installer.take();
            self.installer = server.get(name).cloned().map(|seen| {
                let new =
                    || Ledger::new(seen.object.status.clone(), self.boot_id().parse().unwrap());
                let ledger =
                    earlier.filter(|it| it.seen.uid == seen.uid).map_or_else(new, |it| it.ledger);
                Installer { seen, ledger, tasks: Vec::new() }
            });
        }
        let Some(installer) = &mut self.installer else { return };
        let earlier = installer.ledger.clone();
        let due = installer.ledger.begin(&installer.seen.object.spec, now);
        installer.tasks = due.into_iter().map(|(task, orders)| (task, orders.clone())).collect();
        if !installer.report(name, server)
            && installer.tasks.iter().any(|it| matches!(it.0, Task::Start | Task::Fetch))
        {
            (installer.ledger, installer.tasks) = (earlier, Vec::new());
        }
    }

    /// The second half. With `is_unlucky`, a download fails.
    pub(crate) fn finish(
        &mut self,
        name: &str,
        server: &mut Kind<Installation>,
        is_unlucky: bool,
        now: Instant,
    ) {
        let Some(installer) = &mut self.installer else { return };
        let (ledger, why) = (&mut installer.ledger, || Message::clipped("because"));
        for (task, orders) in &std::mem::take(&mut installer.tasks) {
            let next = (orders.state == State::Present).then(|| Proven::of(&orders.payload));
            let old = self.installed.get(&orders.name).cloned();
            let stays = |handler: &Name| next.iter().any(|it| it.handlers.contains(handler));
            let going: Vec<_> =
                old.iter().flat_map(|it| &it.handlers).filter(|it| !stays(it)).cloned().collect();
            let failure = match task {
                Task::Start | Task::Reapply | Task::CheckPods
                    if going.iter().any(|it| self.pods.contains(it)) =>
                {
                    ledger.blocked(orders, &going, why(), now);
                    continue;
                }
                Task::CheckPods => {
                    ledger.unblocked(orders);
                    continue;
                }
                Task::Fetch if next.is_some() && is_unlucky => Some(Reason::DownloadFailed),
                Task::Fetch => {
                    ledger.fetched(orders, resolve(&orders.payload, name), now);
                    continue;
                }
                Task::Start if next.is_some() && is_broken(&orders.payload) => {
                    Some(Reason::ProofFailed)
                }
                Task::Start if next.is_some() && next != old && is_unlucky => {
                    Some(Reason::DownloadFailed)
                }
                Task::Start | Task::Reapply => {
                    assert!(
                        *task == Task::Start || next == old,
                        "{name} changed outside of a turn"
                    );
                    assert!(
                        next.is_none() || orders.payload.unpinned().next().is_none(),
                        "{name} installed a tag"
                    );
                    self.installed.remove(&orders.name);
                    self.installed.extend(next.map(|it| (orders.name.clone(), it)));
                    ledger.succeeded(orders, now);
                    continue;
                }
                _ => None,
            };
            failure.into_iter().for_each(|reason| ledger.failed(orders, reason, why()));
            ledger.verified(orders, old.map_or(Remains::Nothing, Remains::Working), now);
        }
        ledger.acknowledge(&installer.seen.object.spec, installer.seen.object.metadata.generation);
        installer.report(name, server);
    }
}
