//! The catalog, as it was when this program was built.
//!
//! This package's folder `catalog` is a link to `deploy/catalog`, so that `cargo package` includes
//! the files. `build.rs` makes an entry of each.

use serde::Serialize;

use crate::error::Error;

#[derive(Serialize)]
pub(crate) struct Entry {
    pub(crate) name: &'static str,
    /// The runtime's version, as the entry's URLs and images spell it.
    pub(crate) version: &'static str,
    pub(crate) about: &'static str,
    /// The file, without the two lines that give `about` and `version`.
    #[serde(skip)]
    pub(crate) text: &'static str,
}

pub(crate) static ENTRIES: &[Entry] = include!(concat!(env!("OUT_DIR"), "/catalog.rs"));

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    ENTRIES.iter().map(|entry| entry.name)
}

/// A version that a user has typed, without a leading `v`.
pub(crate) fn plain_version(given: &str) -> Result<&str, Error> {
    let version = given.trim().trim_start_matches('v');
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
    if version.is_empty() || !version.chars().all(is_allowed) {
        return Err(Error::Version(version.to_owned()));
    }
    Ok(version)
}

/// The manifest of an entry. For a version other than the catalog's, its digests are left out,
/// since they would be wrong.
pub(crate) fn manifest(name: &str, version: Option<&str>) -> Result<String, Error> {
    // The entry is always found, since the command line accepts only the names of entries.
    let Some(entry) = ENTRIES.iter().find(|entry| entry.name == name) else {
        return Ok(String::new());
    };
    let version = version.map_or(Ok(entry.version), plain_version)?;
    let is_stale =
        |line: &str| version != entry.version && line.trim_start().starts_with("digest:");
    let lines = entry.text.split_inclusive('\n').filter(|line| !is_stale(line));
    Ok(String::from_iter(lines).replace(entry.version, version))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_source_follows_its_entrys_version() {
        for name in names() {
            let text = manifest(name, Some("v77.7")).unwrap();
            let runtime: serde_json::Value = serde_saphyr::from_str(&text).unwrap();
            assert_eq!(runtime["spec"]["version"], "77.7", "{name}");
            for artifact in runtime["spec"]["artifacts"].as_array().into_iter().flatten() {
                assert!(
                    artifact.to_string().contains("77.7") && artifact["digest"].is_null(),
                    "{artifact}"
                );
            }
        }
    }

    #[test]
    fn every_entry_is_valid_once_it_is_pinned() {
        for name in names() {
            let text = manifest(name, None).unwrap();
            let mut runtime: serde_json::Value = serde_saphyr::from_str(&text).unwrap();
            let artifacts = runtime.pointer_mut("/spec/artifacts");
            for artifact in artifacts.and_then(|list| list.as_array_mut()).into_iter().flatten() {
                if artifact["url"].is_string() && artifact["digest"].is_null() {
                    artifact["digest"] = format!("sha256:{:064}", 0).into();
                }
            }
            let refusal = shimwright_api::parse_manifests(&runtime.to_string()).err();
            assert!(refusal.is_none(), "{name}: {refusal:?}");
        }
    }
}
