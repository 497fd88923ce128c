//! The catalog, as it was when this program was built.
//!
//! This package's folder `catalog` is a link to `deploy/catalog`, so that `cargo package` includes
//! the files.

use std::fmt;

use serde::Serialize;

use crate::error::Error;

#[derive(Serialize)]
pub(crate) struct Entry {
    name: &'static str,
    /// The runtime's version, as the entry's URLs and images spell it.
    version: &'static str,
    about: &'static str,
    #[serde(skip)]
    text: &'static str,
}

macro_rules! entries {
    ($($name:literal $version:literal $about:literal,)+) => {
        [$(Entry { name: $name, version: $version, about: $about, text: include_str!(concat!("../catalog/", $name, ".yaml")) }),+]
    };
}

static ENTRIES: [Entry; 11] = entries![
    "crun" "1.28" "A small OCI runtime",
    "gvisor" "20261109.0" "A kernel in user space for each pod",
    "kata" "4.4.0" "A virtual machine for each pod",
    "kata-confidential" "4.4.0" "Confidential containers on SNP, TDX and IBM SE",
    "kata-peer-pods" "4.4.0" "A cloud machine for each pod",
    "kata-tarball" "4.4.0" "Kata, from its release tarball",
    "onload" "8.2.0" "AMD Onload, through LD_PRELOAD",
    "onload-wrapper" "8.2.0" "AMD Onload, through its onload command",
    "spin" "0.25.1" "Spin applications in WebAssembly",
    "wasmtime" "0.6.1" "WASI modules and components",
    "youki" "0.7.0" "An OCI runtime written in Rust",
];

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    ENTRIES.iter().map(|entry| entry.name)
}

/// The manifest of an entry. For another version than the catalog's, it has no digests.
pub(crate) fn manifest(name: &str, version: Option<&str>) -> Result<String, Error> {
    // The command line accepts only the names of entries.
    let Some(entry) = ENTRIES.iter().find(|entry| entry.name == name) else {
        return Ok(String::new());
    };
    let version = version.map_or(entry.version, |given| given.trim().trim_start_matches('v'));
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
    if version.is_empty() || !version.chars().all(is_allowed) {
        return Err(Error::Version(version.to_owned()));
    }
    let is_stale =
        |line: &str| version != entry.version && line.trim_start().starts_with("digest:");
    let lines = entry.text.split_inclusive('\n').filter(|line| !is_stale(line));
    Ok(String::from_iter(lines).replace(entry.version, version))
}

#[derive(Serialize)]
pub(crate) struct List {
    entries: &'static [Entry],
}

impl List {
    pub(crate) fn new() -> Self {
        Self { entries: &ENTRIES }
    }
}

impl fmt::Display for List {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{:19}{:12}WHAT", "NAME", "VERSION")?;
        self.entries.iter().try_for_each(|entry| {
            writeln!(out, "{:19}{:12}{}", entry.name, entry.version, entry.about)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_is_an_entry_and_every_source_follows_its_version() {
        let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/catalog")).unwrap();
        assert_eq!(folder.count(), ENTRIES.len());
        for name in names() {
            let text = manifest(name, Some("v77.7")).unwrap();
            let runtime: serde_json::Value = serde_saphyr::from_str(&text).unwrap();
            for artifact in runtime["spec"]["artifacts"].as_array().unwrap() {
                assert!(
                    artifact.to_string().contains("77.7") && artifact["digest"].is_null(),
                    "{artifact}"
                );
            }
        }
    }
}
