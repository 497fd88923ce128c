//! Whether a runtime has given the node its own default handler and snapshotter back.

use shimwright_api::Name;

use crate::record::{Directory, Record};

/// Whether the runtime was the node's default, and no longer gets new pods of no class. That is so
/// after a [withdrawal](crate::check::withdrawal_before), and once its payload has no default class
/// on this node.
pub fn are_given_back(record: &Record, name: &Name) -> bool {
    let Some(installed) = record.runtimes.get(name) else { return false };
    let has_been_default = record.directories.get(name).is_some_and(Directory::has_been_default);
    installed.defaults_withdrawn || has_been_default && installed.default_handler().is_none()
}
