//! What an edit returns.

use camino::Utf8PathBuf;

use super::footprint::Footprint;
use crate::config::model::Config;
use crate::wanted::value::ConfigValue;

/// The result of [`Config::edit`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Edit {
    /// The files to write or delete. Empty if the config already means what is wanted.
    pub changes: Vec<FileChange>,
    /// How the files that containerd loads will change. This differs from `changes` only if the
    /// config is generated, since `changes` is then about the generator's sources.
    pub preview: Vec<FileChange>,
    /// The config after the edit.
    pub config: Config,
    /// What is ours in the config after the edit.
    pub footprint: Footprint,
    /// Whether a daemon that has loaded our handlers now has stale settings. Putting back what
    /// went missing does not count.
    pub outdates_daemon: bool,
    /// The values that were asked for, also those that the config had already.
    pub(crate) values: Vec<ConfigValue>,
}

impl Edit {
    /// Whether a value was asked for in the table of the plugin with this id.
    pub fn configures_plugin(&self, id: &str) -> bool {
        self.values.iter().any(|wanted| wanted.path().starts_with(&["plugins", id]))
    }
}

/// A change to one file.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileChange {
    /// The file's path.
    pub path: Utf8PathBuf,
    /// The file's present text, or `None` if it is to be created.
    pub before: Option<String>,
    /// The file's new text, or `None` if it is to be deleted.
    pub after: Option<String>,
}
