//! The downloads that run beside the installer's jobs, and what waits for them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use shimwright_api::{Assignment, Name, NodeInstallationSpec, Pin, State};

use super::{Command, Download, DownloadId};

/// How long a change that has its files waits for others, so that all share one restart.
pub(super) const BATCH_PATIENCE: Duration = Duration::from_secs(20);

/// How far a turn or a repair is with its files.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Files {
    /// The operator may still drop the entry, so nothing may be left on the node yet.
    Unreported,
    Downloading(DownloadId),
    Ready {
        since: Instant,
        images: Vec<Pin>,
    },
}

/// What a download was for.
pub(super) enum Purpose {
    Turn(Assignment),
    Repair(Name),
}

#[derive(Debug, Clone, Default)]
pub(super) struct Downloads {
    /// The turns that have come, and have not begun.
    turns: BTreeMap<Name, (Assignment, Files)>,
    /// The repairs that are due, and have not begun.
    repairs: BTreeMap<Name, Files>,
    /// The orders for which each runtime last downloaded.
    started: BTreeMap<Name, Assignment>,
    last: DownloadId,
}

impl Downloads {
    /// Makes these the turns that have come. The download of any other is cancelled.
    pub(super) fn set_turns(&mut self, due: &[&Assignment], now: Instant) -> Vec<Command> {
        let mut earlier = std::mem::take(&mut self.turns);
        let mut commands = Vec::new();
        for &orders in due {
            let mut files = match orders.state {
                State::Present => Files::Unreported,
                State::Absent => Files::Ready { since: now, images: Vec::new() },
            };
            match earlier.remove(&orders.name) {
                Some((old, kept)) if old.is_same_work(orders) => files = kept,
                Some((_, outdated)) => commands.extend(cancel(&outdated)),
                None => {}
            }
            self.turns.insert(orders.name.clone(), (orders.clone(), files));
        }
        commands.extend(earlier.values().filter_map(|(_, files)| cancel(files)));
        commands
    }

    /// Makes these the repairs that are due. Each new one starts its download.
    pub(super) fn set_repairs(&mut self, due: &[&Name]) -> Vec<Command> {
        let outdated = self.repairs.extract_if(.., |name, _| !due.contains(&name));
        let mut commands = Vec::from_iter(outdated.filter_map(|(_, files)| cancel(&files)));
        for &name in due {
            if !self.repairs.contains_key(name) {
                let id = self.last.advance();
                self.repairs.insert(name.clone(), Files::Downloading(id));
                commands.push(Command::Download(id, Download::Recorded(name.clone())));
            }
        }
        commands
    }

    /// Starts the download of each turn that has none. The API server must have a report on them.
    pub(super) fn start_turns(&mut self) -> Vec<Command> {
        let mut commands = Vec::new();
        for (name, (orders, files)) in &mut self.turns {
            if *files == Files::Unreported {
                let id = self.last.advance();
                *files = Files::Downloading(id);
                self.started.insert(name.clone(), orders.clone());
                let download = Download::Ordered(name.clone(), Arc::clone(&orders.payload));
                commands.push(Command::Download(id, download));
            }
        }
        commands
    }

    /// Lets go of what was downloaded for work that `spec` no longer asks for.
    pub(super) fn discard_outdated(&mut self, spec: &NodeInstallationSpec) -> Vec<Command> {
        let outdated = self.started.extract_if(.., |name, started| {
            spec.runtime(name).is_none_or(|orders| !orders.is_same_work(started))
        });
        outdated.map(|(name, _)| Command::Discard(name)).collect()
    }

    /// `None` for a download that was cancelled.
    pub(super) fn purpose(&self, id: DownloadId) -> Option<Purpose> {
        let wanted = Files::Downloading(id);
        if let Some((orders, _)) = self.turns.values().find(|(_, files)| *files == wanted) {
            return Some(Purpose::Turn(orders.clone()));
        }
        let (name, _) = self.repairs.iter().find(|(_, files)| **files == wanted)?;
        Some(Purpose::Repair(name.clone()))
    }

    pub(super) fn succeeded(&mut self, id: DownloadId, images: Vec<Pin>, now: Instant) {
        let of_turns = self.turns.values_mut().map(|(_, files)| files);
        let mut all = of_turns.chain(self.repairs.values_mut());
        if let Some(files) = all.find(|files| **files == Files::Downloading(id)) {
            *files = Files::Ready { since: now, images };
        }
    }

    /// Forgets what a turn or a repair has, so that the next one gets its files anew.
    pub(super) fn forget(&mut self, purpose: &Purpose) {
        match purpose {
            Purpose::Turn(orders) => drop(self.turns.remove(&orders.name)),
            Purpose::Repair(name) => drop(self.repairs.remove(name)),
        }
    }

    pub(super) fn turns(&self) -> impl Iterator<Item = &(Assignment, Files)> {
        self.turns.values()
    }

    pub(super) fn turn(&self, name: &Name) -> Option<&Files> {
        self.turns.get(name).map(|(_, files)| files)
    }

    pub(super) fn repair(&self, name: &Name) -> Option<&Files> {
        self.repairs.get(name)
    }

    /// The changes that have their files, and from when they no longer wait for those that do not.
    pub(super) fn batch(&self) -> Option<(Vec<Assignment>, Instant)> {
        let (mut ready, mut times, mut patience) = (Vec::new(), Vec::new(), Duration::ZERO);
        for (orders, files) in self.turns().filter(|(orders, _)| orders.hold.is_none()) {
            if let Files::Ready { since, .. } = files {
                ready.push(orders.clone());
                times.push(*since);
            } else {
                patience = BATCH_PATIENCE;
            }
        }
        Some((ready, times.into_iter().min()? + patience))
    }
}

impl DownloadId {
    fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

fn cancel(files: &Files) -> Option<Command> {
    match files {
        Files::Downloading(id) => Some(Command::Cancel(*id)),
        Files::Unreported | Files::Ready { .. } => None,
    }
}
