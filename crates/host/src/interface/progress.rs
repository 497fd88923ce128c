//! How a caller follows a transaction, and cancels it.

use shimwright_api::Name;
use tokio_util::sync::CancellationToken;

use super::error::Error;

/// What a transaction is about to do.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// Get and unpack this runtime's files, beside the live ones.
    Staging(Name),
    /// Try the new config on an isolated copy of the daemon, and a new OCI runtime in a trial.
    Rehearsing,
    /// Change the node's live files.
    Switching,
    /// Restart the daemon.
    Restarting,
    /// Run a Pod or a container under each handler.
    Proving,
    /// Put the node back as it was.
    Undoing,
    /// Delete the files that have no more use.
    Sweeping,
}

/// The caller's progress callback and cancellation token, for a transaction on another thread.
pub(crate) struct Control {
    on_progress: Box<dyn Fn(Progress) + Send>,
    /// A child of the caller's token, so that cancelling it affects nothing else of the caller's.
    pub(crate) cancel: CancellationToken,
}

impl Default for Control {
    fn default() -> Self {
        Self::new(|_| {}, &CancellationToken::new())
    }
}

impl Control {
    pub(crate) fn new(
        on_progress: impl Fn(Progress) + Send + 'static,
        cancel: &CancellationToken,
    ) -> Self {
        Self { on_progress: Box::new(on_progress), cancel: cancel.child_token() }
    }

    pub(crate) fn report(&self, progress: Progress) {
        tracing::debug!(?progress);
        (self.on_progress)(progress);
    }

    pub(crate) fn ensure_not_cancelled(&self) -> Result<(), Error> {
        if self.cancel.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }
}
