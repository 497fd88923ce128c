//! All that an edit is to put in a config.

use toml::{Table, Value};

use crate::Handler;

/// All that an edit is to put in a config.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Wanted {
    /// The runtime handlers.
    pub handlers: Vec<Handler>,
    /// Proxy snapshotters. With any, snapshots get their annotations, and layers are kept.
    pub snapshotters: Vec<Snapshotter>,
    /// containerd's own log level.
    pub log_level: Option<String>,
}

impl Wanted {
    /// Only these handlers.
    pub fn of(handlers: &[Handler]) -> Self {
        Self { handlers: handlers.to_vec(), ..Self::default() }
    }
}

/// A snapshotter that runs outside containerd.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshotter {
    /// The name that handlers give.
    pub name: String,
    /// The path of its socket.
    pub address: String,
    /// Where it keeps its data.
    pub root: Option<String>,
}

impl Snapshotter {
    /// The snapshotter that listens at `address`.
    pub fn new(name: &str, address: &str) -> Self {
        Self { name: name.to_owned(), address: address.to_owned(), root: None }
    }

    pub(crate) fn entry(&self) -> Table {
        let table = |key: &str, value: &str| (key.to_owned(), Value::from(value));
        let exports = self
            .root
            .as_ref()
            .map(|it| ("exports".to_owned(), Table::from_iter([table("root", it)]).into()));
        [table("type", "snapshot"), table("address", &self.address)]
            .into_iter()
            .chain(exports)
            .collect()
    }
}
