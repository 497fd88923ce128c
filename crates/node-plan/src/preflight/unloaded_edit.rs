//! Someone else's edit that a restart of the daemon would load.

/// A setting that someone has edited since the daemon started, so that a restart would change it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{setting} would change from {loaded} to {next}")]
pub struct UnloadedEdit {
    setting: String,
    loaded: String,
    next: String,
}

impl UnloadedEdit {
    pub(super) fn new(setting: &str, loaded: &str, next: &str) -> Self {
        Self { setting: setting.to_owned(), loaded: loaded.to_owned(), next: next.to_owned() }
    }
}
