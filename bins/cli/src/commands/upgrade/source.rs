//! Finds the project and the version in a URL or an image.
//!
//! A mirror has another host and other folders, but keeps the file's name or the image's last part.
//! So that name tells the project. A version counts only where releases put one: in the tag, right
//! after the project in the file's name, or as a folder's name.

use std::ops::Range;

use crate::manifests::artifacts::{Artifact, SourceKind, split_tag};

const SEPARATORS: [char; 3] = ['-', '_', '.'];

/// The words of a file's name that come after the project's.
const LATER_WORDS: [&str; 11] = [
    "aarch64", "amd64", "arm64", "deb", "linux", "ppc64le", "riscv64", "s390x", "tar", "tgz", "x86",
];
const PRE_RELEASES: [&str; 3] = ["alpha", "beta", "rc"];

/// The length of a date such as 20240101, which is a version though it has no dot.
const DATE_DIGITS: usize = 8;

pub(super) struct Source<'a> {
    text: &'a str,
    /// Such as `crun` or `kata-deploy`.
    pub(super) project: &'a str,
    /// The version in the tag, or in the file's name.
    in_name: Option<Range<usize>>,
    /// The versions that folders are named for, from left to right.
    in_folders: Vec<Range<usize>>,
}

impl<'a> Source<'a> {
    pub(super) fn of(artifact: &'a Artifact) -> Self {
        match artifact.kind {
            SourceKind::Url => Self::of_url(&artifact.source),
            SourceKind::Image => Self::of_image(&artifact.source),
        }
    }

    pub(super) fn of_image(text: &'a str) -> Self {
        let (repository, tag) = split_tag(text);
        let project = project_of(repository.rsplit('/').next().unwrap_or_default());
        let in_name = tag.and_then(|_| version_at(text, repository.len() + 1));
        Self { text, project, in_name, in_folders: Vec::new() }
    }

    fn of_url(text: &'a str) -> Self {
        let address = text.split(['?', '#']).next().unwrap_or_default();
        // The first two slashes are the scheme's, and each later one starts a part of the path.
        let mut starts = Vec::from_iter(address.match_indices('/').skip(2).map(|(at, _)| at + 1));
        let name_start = starts.pop().unwrap_or(address.len());
        let project = project_of(&address[name_start..]);
        let after_project = if project.is_empty() { 0 } else { project.len() + 1 };
        let in_name = version_at(address, name_start + after_project);
        let in_folders =
            starts.into_iter().filter_map(|start| folder_version(address, start, project));
        Self { text, project, in_name, in_folders: in_folders.collect() }
    }

    /// The source's version, if it shows one clearly. `stated` decides between folders.
    pub(super) fn version(&self, stated: Option<&str>) -> Option<&'a str> {
        let text = self.text;
        if let Some(range) = &self.in_name {
            return Some(&text[range.clone()]);
        }
        let versions = Vec::from_iter(self.in_folders.iter().map(|range| &text[range.clone()]));
        if let Some(version) = versions.iter().copied().find(|version| Some(*version) == stated) {
            return Some(version);
        }
        let first = *versions.first()?;
        if versions.iter().all(|version| *version == first) { Some(first) } else { None }
    }

    /// The source with `new` for `old`, in its name and in the last folder that is named for `old`.
    pub(super) fn moved(&self, old: &str, new: &str) -> String {
        let has_old = |range: &&Range<usize>| self.text[range.start..range.end] == *old;
        let folder = self.in_folders.iter().rfind(has_old);
        let mut text = self.text.to_owned();
        // The name goes first, since a change to the folder would shift it.
        for range in self.in_name.iter().filter(has_old).chain(folder) {
            text.replace_range(range.clone(), new);
        }
        text
    }
}

/// The start of a file's or an image's name, up to its version, its platform or its extension.
fn project_of(name: &str) -> &str {
    let mut end = 0;
    let mut word_start = 0;
    for word in name.split(SEPARATORS) {
        let unprefixed = word.strip_prefix('v').unwrap_or(word);
        let is_number = unprefixed.starts_with(|first: char| first.is_ascii_digit());
        if is_number || word.starts_with("$(") || LATER_WORDS.contains(&word) {
            break;
        }
        end = word_start + word.len();
        word_start = end + 1;
    }
    &name[..end]
}

/// The version of the folder at `start`, if that is named like `1.2`, `v1.2` or `project-1.2`.
fn folder_version(address: &str, start: usize, project: &str) -> Option<Range<usize>> {
    let folder = address[start..].split('/').next()?;
    let own = project_of(folder);
    let prefix = match folder.rfind("%2F") {
        // GitHub's links escape the slash of a tag such as `project/v1.2`.
        Some(slash) => slash + "%2F".len(),
        None if own.is_empty() => 0,
        None if project.starts_with(own) => own.len() + 1,
        None => return None,
    };
    version_at(address, start + prefix).filter(|range| range.end == start + folder.len())
}

/// The version that starts at `position`, without its `v`.
fn version_at(text: &str, position: usize) -> Option<Range<usize>> {
    let digits = |from: usize| text[from..].bytes().take_while(u8::is_ascii_digit).count();
    let start = position + usize::from(text.get(position..)?.starts_with('v'));
    let mut end = start + digits(start);
    if end == start {
        return None;
    }
    while text[end..].starts_with('.') && digits(end + 1) > 0 {
        end += 1 + digits(end + 1);
    }
    if !text[start..end].contains('.') && end - start < DATE_DIGITS {
        return None;
    }
    let stage_start = end + usize::from(text[end..].starts_with('-'));
    if let Some(stage) = PRE_RELEASES.iter().find(|stage| text[stage_start..].starts_with(**stage))
    {
        end = stage_start + stage.len();
        let number_start = end + usize::from(text[end..].starts_with('.'));
        if digits(number_start) > 0 {
            end = number_start + digits(number_start);
        }
    }
    if text[end..].starts_with(char::is_alphanumeric) { None } else { Some(start..end) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The project, the version, and the source at version 9.9.
    fn read(source: &Source<'_>) -> Option<String> {
        let version = source.version(None)?;
        Some(format!("{} {version} {}", source.project, source.moved(version, "9.9")))
    }

    #[test]
    fn a_version_moves_and_a_number_that_looks_like_it_stays() {
        for (url, expected) in [
            (
                "http://10.1.28.1/k8s-1.28/1.28/x/v1.28/crun-1.28-linux-amd64?a=1.28",
                "crun 1.28 http://10.1.28.1/k8s-1.28/1.28/x/v9.9/crun-9.9-linux-amd64?a=1.28",
            ),
            ("https://a/v1.4.0-rc.1/runc.amd64", "runc 1.4.0-rc.1 https://a/v9.9/runc.amd64"),
            ("https://a/runc-1.4/runc.$(arch)", "runc 1.4 https://a/runc-9.9/runc.$(arch)"),
            ("https://a/20240101/x86_64/é.tar", "é 20240101 https://a/9.9/x86_64/é.tar"),
            ("https://a/b%2Fv0.6.1/b-v2-x86_64.tgz", "b 0.6.1 https://a/b%2Fv9.9/b-v2-x86_64.tgz"),
            ("https://a/b-ce_0.7.1.linux.deb", "b-ce 0.7.1 https://a/b-ce_9.9.linux.deb"),
        ] {
            assert_eq!(read(&Source::of_url(url)).as_deref(), Some(expected));
        }
        let image = Source::of_image("10.1.2.0:5000/1.2.0/kit:v1.2.0-ubi1.2.0");
        assert_eq!(read(&image).unwrap(), "kit 1.2.0 10.1.2.0:5000/1.2.0/kit:v9.9-ubi1.2.0");
    }

    #[test]
    fn a_version_that_is_not_clear_is_not_guessed() {
        for url in ["https://a/latest/runc", "https://1.2.3.4", "https://a/1.4/el/8.4/runc", "a"] {
            assert_eq!(read(&Source::of_url(url)), None, "{url}");
        }
        assert_eq!(Source::of_url("https://a/1.4/el/8.4/runc").version(Some("1.4")), Some("1.4"));
        assert_eq!(read(&Source::of_image("a:5000/b")), None);
    }
}
