//! The downloads that each runtime keeps, for its next revision and for repairs.
//!
//! Nothing rests on them, so they are neither flushed nor recorded.

use std::collections::BTreeSet;
use std::fs;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::Name;
use shimwright_artifact::Store;

use crate::record::Record;
use crate::root::failed;
use crate::{Error, Host};

const CACHES: &str = "/var/cache";
pub(crate) const DOWNLOADS: &str = "/var/cache/shimwright";

fn folder_of(name: &Name) -> Utf8PathBuf {
    Utf8Path::new(DOWNLOADS).join(name.as_str())
}

impl Host {
    pub(crate) fn open_store(&self, record: &mut Record, name: &Name) -> Result<Store, Error> {
        record.create_directories(&self.root, &[CACHES.into()])?;
        self.store_in(&folder_of(name))
    }

    /// The runtime's store, if it has each of the files `wanted`.
    pub(crate) fn store_with(&self, name: &Name, wanted: &BTreeSet<String>) -> Option<Store> {
        let folder = folder_of(name);
        let has_all = wanted.iter().all(|file| self.root.exists(folder.join(file)));
        has_all.then(|| self.store_in(&folder).ok())?
    }

    pub(crate) fn store_in(&self, folder: &Utf8Path) -> Result<Store, Error> {
        let local = self.root.local(folder).map_err(failed("open", folder))?;
        Ok(Store::new(&local).keeping(self.reserve_for(DOWNLOADS.into())))
    }

    /// Deletes all of a runtime's downloads but `kept`.
    pub(crate) fn keep_downloads(&self, name: &Name, kept: &BTreeSet<String>) {
        let folder = folder_of(name);
        let entries =
            self.root.local(&folder).and_then(fs::read_dir).into_iter().flatten().flatten();
        for entry in entries.filter(|it| !kept.contains(&*it.file_name().to_string_lossy())) {
            let _ = fs::remove_file(entry.path());
        }
        let _ = self.root.remove_if_empty(&folder) && self.root.remove_if_empty(DOWNLOADS.into());
    }

    /// The runtimes that have downloads, installed or not.
    pub(crate) fn downloaders(&self) -> impl Iterator<Item = Name> + use<> {
        self.root
            .names(DOWNLOADS.into())
            .unwrap_or_default()
            .into_iter()
            .filter_map(|folder| folder.split('.').next()?.parse().ok())
    }
}
