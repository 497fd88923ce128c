//! The account of what was done for each runtime, from which the logs of a failure are made.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use shimwright_api::Name;
use shimwright_node_plan::Change;
use shimwright_node_plan::logs::{Effect, clean, shortened};

use crate::interface::error::Error;
use crate::sys::daemon_log::DaemonLog;
use crate::sys::root::Root;

/// The longest line of an account. The report's message has more of an error.
const MAX_LINE_CHARS: usize = 600;

/// The accounts of all runtimes. Clones share them. The default one notes nothing.
#[derive(Debug, Clone, Default)]
pub(crate) struct Transcript(Option<Arc<Mutex<Accounts>>>);

#[derive(Debug)]
struct Accounts {
    began: Instant,
    /// The daemon's log, if the caller has asked for that.
    daemon_log: Option<DaemonLog>,
    of_runtimes: BTreeMap<Name, Account>,
}

/// What was done for one runtime.
#[derive(Debug, Clone, Default)]
pub(crate) struct Account {
    pub(crate) lines: Vec<String>,
    pub(crate) effect: Effect,
    /// The daemon's log up to the last undo, whose restart would push the failure out of it.
    pub(crate) daemon_log_before_undo: Option<DaemonLog>,
}

impl Transcript {
    pub(crate) fn begin() -> Self {
        let accounts =
            Accounts { began: Instant::now(), daemon_log: None, of_runtimes: BTreeMap::new() };
        Self(Some(Arc::new(Mutex::new(accounts))))
    }

    /// Adds a line to a runtime's account, and to the debug log.
    pub(crate) fn note(&self, name: &Name, what: impl Display) {
        let what = line_of(what);
        tracing::debug!(runtime = name.as_str(), "{what}");
        self.with(|accounts| {
            let seconds = accounts.began.elapsed().as_secs_f64();
            let line = format!("{seconds:5.1} s  {what}");
            accounts.of(name).lines.push(line);
        });
    }

    /// Adds a line to the account of each runtime of a batch.
    pub(crate) fn note_for_all(&self, changes: &[&Change], what: impl Display) {
        for change in changes {
            self.note(change.name(), &what);
        }
    }

    /// Notes a failure, unless the account has it already.
    pub(crate) fn note_failure(&self, name: &Name, error: &Error) {
        let failed = format!("failed: {error}");
        let as_noted = line_of(&failed);
        if !self.account(name).lines.iter().any(|line| line.ends_with(&as_noted)) {
            self.note(name, failed);
        }
    }

    /// Notes the failure that a batch is about to be undone for.
    pub(crate) fn note_undo(&self, root: &Root, changes: &[&Change], error: &Error) {
        let so_far = self.daemon_log().map(|log| log.until_now(root));
        for change in changes {
            self.note_failure(change.name(), error);
            self.with(|accounts| {
                accounts.of(change.name()).daemon_log_before_undo.clone_from(&so_far);
            });
        }
    }

    /// Moves a runtime's effect on.
    pub(crate) fn change_effect(&self, name: &Name, next: impl FnOnce(Effect) -> Effect) {
        self.with(|accounts| {
            let account = accounts.of(name);
            account.effect = next(account.effect);
        });
    }

    pub(crate) fn follow(&self, log: DaemonLog) {
        self.with(|accounts| accounts.daemon_log = Some(log));
    }

    /// Notes the service that was found to run the daemon.
    pub(crate) fn note_daemons_service(&self, service: &str) {
        self.with(|accounts| {
            if let Some(log) = &mut accounts.daemon_log {
                log.add_unit(service);
            }
        });
    }

    /// The daemon's log, from when it was first followed.
    pub(crate) fn daemon_log(&self) -> Option<DaemonLog> {
        self.with(|accounts| accounts.daemon_log.clone()).flatten()
    }

    pub(crate) fn account(&self, name: &Name) -> Account {
        self.with(|accounts| accounts.of(name).clone()).unwrap_or_default()
    }

    fn with<T>(&self, work: impl FnOnce(&mut Accounts) -> T) -> Option<T> {
        let mut accounts = self.0.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner);
        Some(work(&mut accounts))
    }
}

impl Accounts {
    fn of(&mut self, name: &Name) -> &mut Account {
        self.of_runtimes.entry(name.clone()).or_default()
    }
}

fn line_of(what: impl Display) -> String {
    shortened(&clean(&what.to_string()).replace('\n', " "), MAX_LINE_CHARS)
}
