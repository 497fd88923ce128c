//! Where the record's copy is kept, and whether a lost record may come back from it.

use std::collections::BTreeMap;

use camino::Utf8Path;

use crate::files::NodeFiles;
use crate::needs::files_of;
use crate::paths::{CURRENT, TOOLS};
use crate::record::Record;

/// A folder that may hold a copy of the record.
#[derive(Debug, PartialEq, Eq)]
pub struct CopyPlace<'a> {
    /// An install root that the record has files in.
    pub install_root: &'a Utf8Path,
    /// Whether an installed runtime rests on those files. If none does, the copy goes, so that the
    /// folder can go too.
    pub is_needed: bool,
}

/// Each install root that `record` knows. There are several if the setting has changed between installs.
pub fn places(record: &Record) -> Vec<CopyPlace<'_>> {
    let mut needed: BTreeMap<&Utf8Path, bool> = BTreeMap::new();
    for (name, directory) in &record.directories {
        if let Some(install_root) = directory.path.parent() {
            *needed.entry(install_root).or_default() |= record.runtimes.contains_key(name);
        }
    }
    let folders = record.tools.iter().filter_map(|tool| tool.parent());
    for install_root in
        folders.filter(|folder| folder.ends_with(TOOLS)).filter_map(Utf8Path::parent)
    {
        *needed.entry(install_root).or_default() |= !record.runtimes.is_empty();
    }
    needed
        .into_iter()
        .map(|(install_root, is_needed)| CopyPlace { install_root, is_needed })
        .collect()
}

/// Whether the node no longer matches this `copy` of the record. That happens when an older
/// installer, which keeps no copy, has changed the node.
pub fn is_outdated(files: &dyn NodeFiles, copy: &Record) -> bool {
    let directories = copy.directories.values().map(|directory| &directory.path);
    let has_moved_on = copy.directories.iter().any(|(name, directory)| {
        let recorded = copy.runtimes.get(name).and_then(files_of);
        let live = files.link_target(&directory.path.join(CURRENT));
        recorded.zip(live).is_some_and(|(recorded, live)| live != recorded.as_str())
    });
    has_moved_on || !directories.chain(&copy.tools).any(|path| files.has(path))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use shimwright_api::Payload;

    use super::*;
    use crate::files::MemoryFiles;
    use crate::record::Directory;

    fn payload() -> Payload {
        serde_json::from_value(json!({"files": [{"path": "a", "content": "a"}]})).unwrap()
    }

    /// `a` is installed under `/one`, and `b` only has files under `/two`.
    fn record() -> Record {
        let mut record = Record::default();
        for (name, path) in [("a", "/one/a"), ("b", "/two/b")] {
            let directory = Directory { path: path.into(), ..Directory::default() };
            record.directories.insert(name.parse().unwrap(), directory);
        }
        record.runtimes.insert("a".parse().unwrap(), payload());
        record
    }

    #[test]
    fn a_copy_is_needed_beside_an_installed_runtime_and_beside_its_guard() {
        let mut record = record();
        record.tools.insert("/three/.bin/shimwright-installer".into());
        let found =
            places(&record).into_iter().map(|place| (place.install_root.as_str(), place.is_needed));
        assert_eq!(Vec::from_iter(found), [("/one", true), ("/three", true), ("/two", false)]);
    }

    #[test]
    fn a_copy_is_outdated_once_another_revision_is_live_or_all_its_files_are_gone() {
        let mut files = MemoryFiles::default();
        assert!(is_outdated(&files, &record()));
        files.links.insert("/one/a/current".into(), payload().revision().as_str().into());
        assert!(!is_outdated(&files, &record()));
        files.links.insert("/one/a/current".into(), "0000000000000001".into());
        assert!(is_outdated(&files, &record()));
    }
}
