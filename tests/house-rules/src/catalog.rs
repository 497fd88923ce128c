//! The check that each entry of the catalog has a guide.

use std::path::{Path, PathBuf};

use crate::repository::Repository;

/// Each entry whose guide is missing, as `entry: guide`.
pub(crate) fn missing_guides(repository: &Repository) -> Vec<String> {
    let mut findings = Vec::new();
    for entry in repository.files("yaml") {
        if entry.starts_with("deploy/catalog") {
            let guide = guide_of(&entry, &repository.read(&entry));
            if !repository.has(&guide) {
                findings.push(format!("{}: {}", entry.display(), guide.display()));
            }
        }
    }
    findings
}

/// The path of an entry's guide. An entry may name one, so that several can share a page. Otherwise
/// the guide has the entry's own name.
fn guide_of(entry: &Path, text: &str) -> PathBuf {
    match text.lines().find_map(|line| line.strip_prefix("# Guide:")) {
        Some(named) => named.trim().into(),
        None => {
            Path::new("docs/guides/runtimes").join(entry.file_name().unwrap()).with_extension("md")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_has_a_guide_of_its_own_or_names_another() {
        let repository = Repository::with(&[
            ("deploy/catalog/a.yaml", ""),
            ("deploy/catalog/b.yaml", "# Guide: docs/guides/runtimes/a.md\n"),
            ("deploy/catalog/c.yaml", ""),
            ("deploy/helm/values.yaml", ""),
            ("docs/guides/runtimes/a.md", ""),
        ]);
        assert_eq!(
            missing_guides(&repository),
            ["deploy/catalog/c.yaml: docs/guides/runtimes/c.md"]
        );
    }
}
