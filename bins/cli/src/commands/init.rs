//! `init`: prints an entry of the catalog, or lists the entries.

use std::fmt;

use serde::Serialize;
use shimwright_inputs::Input;

use crate::args::Format;
use crate::catalog::{self, ENTRIES, Entry};
use crate::commands::pin;
use crate::error::Error;
use crate::manifests;
use crate::manifests::digests::DigestFinder;
use crate::output::table::Table;

pub(crate) async fn run(
    name: &str,
    version: Option<&str>,
    finder: Option<DigestFinder<'_>>,
    format: Format,
) -> Result<(), Error> {
    let mut entry = Input::named(name, catalog::manifest(name, version)?);
    if let Some(mut finder) = finder {
        let text = pin::with_digests(&entry, &mut finder).await;
        entry = Input::named(name, text.map_err(|error| Error::Online(error.into()))?);
        manifests::parse(std::slice::from_ref(&entry))?;
    }
    manifests::warn_of_missing_digests(&manifests::documents(&entry)?);
    manifests::print(&entry, format)
}

#[derive(Serialize)]
pub(crate) struct List {
    entries: &'static [Entry],
}

impl List {
    pub(crate) fn new() -> Self {
        Self { entries: ENTRIES }
    }
}

impl fmt::Display for List {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(["NAME", "VERSION", "WHAT"]);
        for entry in self.entries {
            table.add([entry.name, entry.version, entry.about].map(str::to_owned), None);
        }
        write!(out, "{table}")
    }
}
