//! Looks for our runtimes on a node that has lost both its record and the copy of that.

use std::collections::BTreeMap;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::Name;
use shimwright_node_plan::paths::UNITS;
use shimwright_node_plan::record::{Engine, Record};
use shimwright_node_plan::salvage::lost_record::{SalvageError, record_from_traces};
use shimwright_node_plan::units;

use super::daemon::at_rest::guess_engine;
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::store::record::read_record;

/// Where a runtime's links are looked for, and how many folders deep.
const LINK_PLACES: [&str; 5] = ["/etc", "/opt", "/usr/bin", "/usr/local", "/usr/sbin"];
const LINK_DEPTH: usize = 5;

/// The runtimes that a node with no record has traces of.
pub(crate) fn unrecorded_runtimes(node: &Node) -> Vec<Name> {
    let none = Record::default();
    if !read_record(node).is_ok_and(|record| record == none) {
        return Vec::new();
    }
    // A config that cannot be read fails the change itself, with its own message.
    let salvaged = salvaged_record(node, guess_engine(node, &none).ok());
    let salvaged = salvaged.or_else(|_| salvaged_record(node, None)).unwrap_or_default();
    salvaged.runtimes.into_keys().collect()
}

/// A record of what the install root and the config of `engine` show. It is empty if they show no
/// runtime.
pub(crate) fn salvaged_record(node: &Node, engine: Option<Engine>) -> Result<Record, Error> {
    let top = node.install_root().ok();
    let top = top.as_deref().unwrap_or("/nonexistent".into());
    record_from_traces(&node.root, top, engine, || links_into(node, top)).map_err(|error| {
        match error {
            SalvageError::Refused(refusal) => Error::Refused(refusal),
            SalvageError::Payload(name, cause) => Error::Salvage(name, cause),
        }
    })
}

/// Each link that leads into the install root, and its target.
fn links_into(node: &Node, top: &Utf8Path) -> BTreeMap<Utf8PathBuf, Utf8PathBuf> {
    let mut links = BTreeMap::new();
    let mut folders = LINK_PLACES.map(|place| (Utf8PathBuf::from(place), 0)).to_vec();
    while let Some((folder, depth)) = folders.pop() {
        let entries = node.root.local(&folder).and_then(std::fs::read_dir);
        for entry in entries.into_iter().flatten().flatten() {
            let (Ok(name), Ok(kind)) = (entry.file_name().into_string(), entry.file_type()) else {
                continue;
            };
            let path = folder.join(name);
            if kind.is_dir() && depth < LINK_DEPTH && path != top {
                folders.push((path, depth + 1));
            } else if kind.is_symlink()
                && let Some(target) = node.root.link(&path)
                && target.starts_with(top)
            {
                links.insert(path, target);
            }
        }
    }
    links
}

/// A drop-in of ours that has the daemon's unit run another binary, or load another config.
pub(crate) fn command_drop_in(node: &Node) -> Result<Option<Utf8PathBuf>, Error> {
    let folders = node.root.names(UNITS.into())?;
    let mut paths =
        folders.iter().filter_map(|name| name.strip_suffix(".d")).map(units::command_override);
    Ok(paths.find(|path| node.root.exists(path)))
}
