//! The handlers, snapshotters and settings of one edit.

use toml::{Table, Value};

use super::handler::Handler;
use super::value::ConfigValue;

/// All that an edit is to put in a config.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Wanted {
    /// The runtime handlers.
    pub handlers: Vec<Handler>,
    /// Proxy snapshotters. If there is any, containerd is also set to pass annotations to
    /// snapshotters, and to keep the layers that it has unpacked.
    pub snapshotters: Vec<Snapshotter>,
    /// containerd's own log level.
    pub log_level: Option<String>,
    /// Any other settings of containerd's own.
    pub values: Vec<ConfigValue>,
}

impl Wanted {
    /// Asks for these handlers and nothing else.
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
    /// The path of the snapshotter's socket.
    pub address: String,
    /// The directory in which the snapshotter keeps its data.
    pub root: Option<String>,
}

impl Snapshotter {
    /// The snapshotter that listens at `address`.
    pub fn new(name: &str, address: &str) -> Self {
        Self { name: name.to_owned(), address: address.to_owned(), root: None }
    }

    /// The snapshotter's table under `proxy_plugins`.
    pub(crate) fn entry(&self) -> Table {
        let pair = |key: &str, value: &str| (key.to_owned(), Value::from(value));
        let mut entry =
            Table::from_iter([pair("type", "snapshot"), pair("address", &self.address)]);
        if let Some(root) = &self.root {
            entry.insert("exports".to_owned(), Table::from_iter([pair("root", root)]).into());
        }
        entry
    }
}
