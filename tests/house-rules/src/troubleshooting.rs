//! The check that the troubleshooting page has a row for each reason and each phase, and no other.

use std::collections::BTreeSet;
use std::path::Path;

use crate::repository::Repository;

const PAGE: &str = "docs/guides/troubleshooting.md";
/// A row has the name, the cause, what pods notice, and what to do.
const CELLS: usize = 4;

/// A section of the page, and the enum that it explains. A status spells each variant as Rust does.
struct Section {
    heading: &'static str,
    file: &'static str,
    enum_name: &'static str,
}

const SECTIONS: [Section; 3] = [
    Section {
        heading: "A runtime's reasons",
        file: "crates/node-state/src/fleet/status/reason.rs",
        enum_name: "ConditionReason",
    },
    Section {
        heading: "A node's reasons",
        file: "crates/api/src/installation/report.rs",
        enum_name: "Reason",
    },
    Section { heading: "Phases", file: "crates/api/src/status/phase.rs", enum_name: "Phase" },
];

/// Each variant that has no whole row, and each row that has no variant.
pub(crate) fn mismatches(repository: &Repository) -> Vec<String> {
    SECTIONS.iter().flat_map(|section| section.mismatches(repository)).collect()
}

impl Section {
    fn mismatches(&self, repository: &Repository) -> Vec<String> {
        let Self { heading, enum_name, .. } = self;
        let variants = self.variants(repository);
        let explained = self.explained(repository);
        let missing = variants
            .difference(&explained)
            .map(|name| format!("{heading}: {name} needs a row with {CELLS} cells"));
        let stale = explained
            .difference(&variants)
            .map(|name| format!("{heading}: {name} is no variant of {enum_name}"));
        missing.chain(stale).collect()
    }

    fn variants(&self, repository: &Repository) -> BTreeSet<String> {
        let file = syn::parse_file(&repository.read(Path::new(self.file))).unwrap();
        for item in file.items {
            if let syn::Item::Enum(found) = item
                && found.ident == self.enum_name
            {
                return found.variants.iter().map(|variant| variant.ident.to_string()).collect();
            }
        }
        panic!("{} has no enum {}", self.file, self.enum_name)
    }

    /// The names that start a whole row in one of the section's tables.
    fn explained(&self, repository: &Repository) -> BTreeSet<String> {
        let page = repository.read(Path::new(PAGE));
        let section = page.split("\n## ").find(|text| text.lines().next() == Some(self.heading));
        section.unwrap_or_default().lines().filter_map(name_of_whole_row).collect()
    }
}

/// The name in a row's first cell, if the row has all its cells and none is empty.
fn name_of_whole_row(line: &str) -> Option<String> {
    let row = line.strip_prefix('|')?.strip_suffix('|')?;
    let cells = Vec::from_iter(row.split('|').map(str::trim));
    let name = cells.first()?.strip_prefix('`')?.strip_suffix('`')?;
    (cells.len() == CELLS && !cells.contains(&"")).then(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_counts_only_if_it_is_whole_and_in_its_section() {
        let page = "# Page\n## Reasons\n### Some\n| Reason | Cause | Pods | Cure |\n\
                    | `Whole` | a | b | c |\n| `NoCure` | a | b | |\n| `Stale` | a | b | c |\n\
                    ## Other\n| `Elsewhere` | a | b | c |\n";
        let code = "enum Other { A } enum Reason { Whole, NoCure, Elsewhere }";
        let repository = Repository::with(&[(PAGE, page), ("a.rs", code)]);
        let section = Section { heading: "Reasons", file: "a.rs", enum_name: "Reason" };
        assert_eq!(
            section.mismatches(&repository),
            [
                "Reasons: Elsewhere needs a row with 4 cells",
                "Reasons: NoCure needs a row with 4 cells",
                "Reasons: Stale is no variant of Reason",
            ]
        );
    }
}
