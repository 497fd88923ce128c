//! The downloads that each runtime keeps, for its next revision and for repairs.
//!
//! A lost download is only fetched again, so these files are neither flushed to disk nor recorded.

use std::collections::BTreeSet;
use std::fs;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::Name;
use shimwright_artifact::Store;
use shimwright_node_plan::record::Record;

use crate::interface::error::Error;
use crate::node::context::Node;
use crate::observe::disk::reserve::reserve_for;
use crate::store::record::create_directories;
use crate::sys::page_cache;
use crate::sys::root::failed;

const CACHES: &str = "/var/cache";
pub(crate) const DOWNLOADS: &str = "/var/cache/shimwright";

fn folder_of(name: &Name) -> Utf8PathBuf {
    Utf8Path::new(DOWNLOADS).join(name.as_str())
}

/// Opens the runtime's store of downloads. If that creates `/var/cache`, the record notes it.
pub(crate) fn open_store(node: &Node, record: &mut Record, name: &Name) -> Result<Store, Error> {
    create_directories(&node.root, record, &[CACHES.into()])?;
    store_in(node, &folder_of(name))
}

/// The runtime's store, if it has each of the files `wanted`.
pub(crate) fn store_with(node: &Node, name: &Name, wanted: &BTreeSet<String>) -> Option<Store> {
    let folder = folder_of(name);
    let has_all = wanted.iter().all(|file| node.root.exists(folder.join(file)));
    if has_all { store_in(node, &folder).ok() } else { None }
}

/// A store in `folder` that leaves the disk's reserve free.
pub(crate) fn store_in(node: &Node, folder: &Utf8Path) -> Result<Store, Error> {
    let local = node.root.local(folder).map_err(failed("open", folder))?;
    Ok(Store::new(&local).keeping(reserve_for(node, DOWNLOADS.into())))
}

/// Deletes all of a runtime's downloads but `kept`.
pub(crate) fn keep_downloads(node: &Node, name: &Name, kept: &BTreeSet<String>) {
    let folder = folder_of(name);
    let entries = node.root.local(&folder).and_then(fs::read_dir).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| !kept.contains(&*entry.file_name().to_string_lossy())) {
        let _ = fs::remove_file(entry.path());
    }
    if node.root.remove_if_empty(&folder) {
        node.root.remove_if_empty(DOWNLOADS.into());
    }
}

/// Takes every runtime's kept downloads out of the page cache.
pub(crate) fn evict_downloads(node: &Node) {
    for name in downloaders(node) {
        let entries = node.root.local(&folder_of(&name)).and_then(fs::read_dir);
        for entry in entries.into_iter().flatten().flatten() {
            page_cache::evict(&entry.path());
        }
    }
}

/// Deletes the downloads of each runtime that has no directory, as a killed installer leaves them.
pub(crate) fn delete_orphaned_downloads(node: &Node, record: &Record) {
    for name in downloaders(node).filter(|name| !record.directories.contains_key(name)) {
        keep_downloads(node, &name, &BTreeSet::new());
    }
    if node.root.exists(DOWNLOADS) {
        node.root.remove_if_empty(DOWNLOADS.into());
    }
}

/// The runtimes that have downloads, installed or not.
pub(crate) fn downloaders(node: &Node) -> impl Iterator<Item = Name> + use<> {
    node.root
        .names(DOWNLOADS.into())
        .unwrap_or_default()
        .into_iter()
        .filter_map(|folder| folder.split('.').next()?.parse().ok())
}
