//! The downloads that run beside the installer's jobs, and what waits for them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use shimwright_api::{Assignment, Name, NodeInstallationSpec, Pin, State};

use crate::installer::protocol::{Command, Download, DownloadId};

/// How long a change that has its files waits for others, so that all share one restart.
pub(super) const BATCH_PATIENCE: Duration = Duration::from_secs(20);

/// The state of the download for a turn or a repair.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Files {
    /// The download has not begun. Until the API server has a report, the operator may drop the
    /// assignment, so nothing may be left on the node yet.
    Unreported,
    Downloading(DownloadId),
    Ready {
        since: Instant,
        images: Vec<Pin>,
    },
}

/// A turn that the operator has given, and whose change has not begun.
#[derive(Debug, Clone)]
pub(super) struct ComingTurn {
    pub(super) assignment: Assignment,
    pub(super) files: Files,
}

/// What a download was for.
pub(super) enum Purpose {
    Turn(Assignment),
    Repair(Name),
}

/// The changes that have their files, and so can share one restart.
pub(super) struct Batch {
    pub(super) assignments: Vec<Assignment>,
    /// When the batch stops waiting for the changes that are still downloading.
    pub(super) due: Instant,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Downloads {
    turns: BTreeMap<Name, ComingTurn>,
    /// The repairs that are due, and have not begun.
    repairs: BTreeMap<Name, Files>,
    /// The assignment for which each runtime last downloaded.
    started: BTreeMap<Name, Assignment>,
    last: DownloadId,
}

impl Downloads {
    /// Replaces the turns that are due, and cancels the download of any other turn.
    pub(super) fn set_turns(&mut self, due: &[&Assignment], now: Instant) -> Vec<Command> {
        let mut earlier = std::mem::take(&mut self.turns);
        let mut commands = Vec::new();
        for &assignment in due {
            let mut files = match assignment.state {
                State::Present => Files::Unreported,
                State::Absent => Files::Ready { since: now, images: Vec::new() },
            };
            match earlier.remove(&assignment.name) {
                Some(kept) if kept.assignment.is_same_work(assignment) => files = kept.files,
                Some(outdated) => commands.extend(cancel(&outdated.files)),
                None => {}
            }
            self.turns.insert(
                assignment.name.clone(),
                ComingTurn { assignment: assignment.clone(), files },
            );
        }
        commands.extend(earlier.values().filter_map(|turn| cancel(&turn.files)));
        commands
    }

    /// Replaces the repairs that are due. Each new one starts its download, and that of any other
    /// repair is cancelled.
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

    /// Starts the download of each turn that has none. Call this only once the API server has a
    /// report on those turns.
    pub(super) fn start_turns(&mut self) -> Vec<Command> {
        let mut commands = Vec::new();
        for (name, ComingTurn { assignment, files }) in &mut self.turns {
            if *files == Files::Unreported {
                let id = self.last.advance();
                *files = Files::Downloading(id);
                self.started.insert(name.clone(), assignment.clone());
                let download = Download::Assigned(name.clone(), Arc::clone(&assignment.payload));
                commands.push(Command::Download(id, download));
            }
        }
        commands
    }

    /// Gives the commands that delete what was downloaded for work that `spec` no longer asks for.
    pub(super) fn discard_outdated(&mut self, spec: &NodeInstallationSpec) -> Vec<Command> {
        let outdated = self.started.extract_if(.., |name, started| {
            spec.runtime(name).is_none_or(|assignment| !assignment.is_same_work(started))
        });
        outdated.map(|(name, _)| Command::Discard(name)).collect()
    }

    /// What a download is for. Gives `None` for one that was cancelled.
    pub(super) fn purpose(&self, id: DownloadId) -> Option<Purpose> {
        let wanted = Files::Downloading(id);
        if let Some(turn) = self.turns.values().find(|turn| turn.files == wanted) {
            return Some(Purpose::Turn(turn.assignment.clone()));
        }
        let (name, _) = self.repairs.iter().find(|(_, files)| **files == wanted)?;
        Some(Purpose::Repair(name.clone()))
    }

    pub(super) fn succeeded(&mut self, id: DownloadId, images: Vec<Pin>, now: Instant) {
        let of_turns = self.turns.values_mut().map(|turn| &mut turn.files);
        let mut all = of_turns.chain(self.repairs.values_mut());
        if let Some(files) = all.find(|files| **files == Files::Downloading(id)) {
            *files = Files::Ready { since: now, images };
        }
    }

    /// Forgets the download of a turn or a repair, so that the next one downloads again.
    pub(super) fn forget(&mut self, purpose: &Purpose) {
        match purpose {
            Purpose::Turn(assignment) => drop(self.turns.remove(&assignment.name)),
            Purpose::Repair(name) => drop(self.repairs.remove(name)),
        }
    }

    pub(super) fn turns(&self) -> impl Iterator<Item = &ComingTurn> {
        self.turns.values()
    }

    pub(super) fn turn(&self, name: &Name) -> Option<&Files> {
        self.turns.get(name).map(|turn| &turn.files)
    }

    pub(super) fn repair(&self, name: &Name) -> Option<&Files> {
        self.repairs.get(name)
    }

    /// The changes that can be carried out, if any has its files.
    pub(super) fn batch(&self) -> Option<Batch> {
        let mut ready = Vec::new();
        let mut times = Vec::new();
        let mut patience = Duration::ZERO;
        for ComingTurn { assignment, files } in
            self.turns().filter(|turn| turn.assignment.hold.is_none())
        {
            if let Files::Ready { since, .. } = files {
                ready.push(assignment.clone());
                times.push(*since);
            } else {
                patience = BATCH_PATIENCE;
            }
        }
        Some(Batch { assignments: ready, due: times.into_iter().min()? + patience })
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
