//! The names that copies get.

use std::fmt;
use std::str::FromStr;

use url::Url;

use crate::access::location::{ImageName, Location};
use crate::digest::Digest;

/// The most characters that clients allow in a repository's name, with its host.
const MAX_NAME: usize = 255;
/// How many hex digits of a hash tell two names apart.
const HASH_DIGITS: usize = 16;
/// How much of a file's name goes into a tag, which has at most 128 characters.
const NAME_IN_TAG: usize = 100;

/// A registry, or a path in one, under which copies are kept: `example.com:5000/team`.
///
/// A copy's repository starts with the host of its original, so two sources never share one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Prefix(String);

/// A text that is no [`Prefix`]. The text is not kept, since it may hold a password.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "must be a registry's host and perhaps a path in lower case, such as registry.example.com/team, with no scheme, password or tag"
)]
#[non_exhaustive]
pub struct BadPrefix;

impl FromStr for Prefix {
    type Err = BadPrefix;

    fn from_str(text: &str) -> Result<Self, BadPrefix> {
        let prefix = Self(text.trim_end_matches('/').to_owned());
        let host = prefix.host();
        let is_in_host =
            |character: char| character.is_ascii_alphanumeric() || ".-:[]".contains(character);
        // Any other first word would be read as a user of Docker Hub.
        let is_host = (host.contains(['.', ':']) || host == "localhost")
            && host.chars().all(is_in_host)
            && !host.ends_with(':')
            && Url::parse(&format!("https://{host}")).is_ok();
        if is_host && is_repository(&prefix.0) { Ok(prefix) } else { Err(BadPrefix) }
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl Prefix {
    /// The registry's host, with its port if it has one.
    pub fn host(&self) -> &str {
        self.0.split('/').next().unwrap_or_default()
    }

    /// Whether an image is under this prefix already.
    pub fn holds(&self, image: &str) -> bool {
        Location::of(image).to_string().starts_with(&format!("{self}/"))
    }

    /// The name of an image's copy, with the original's tag and digest.
    pub fn name_for(&self, image: &str) -> String {
        let Location { host, path } = Location::of(image);
        let mut name = format!("{self}/{}/{path}", component_for(&host));
        if let Some(tag) = ImageName::parse(image).tag {
            name = format!("{name}:{tag}");
        }
        match image.split_once('@') {
            Some((_name, digest)) => format!("{name}@{digest}"),
            None => name,
        }
    }

    /// The repository for the files of one web server. No image's copy is under `files`, since that
    /// word is no host.
    pub(super) fn repository_for_files(&self, url: &Url) -> String {
        let host = &url[url::Position::BeforeHost..url::Position::AfterPort];
        format!("{self}/files/{}", component_for(host))
    }
}

/// The tag of a file's artifact. The name is for people, and the manifest's digest keeps two files
/// of one name apart.
pub(super) fn tag_for_file(name: &str, manifest: &Digest) -> String {
    let is_foreign =
        |character: char| !character.is_ascii_alphanumeric() && !".-".contains(character);
    let name = name.replace(is_foreign, "_");
    let name = name.trim_start_matches(['.', '-']);
    let name = if name.is_empty() { "file" } else { name };
    format!("{name:.NAME_IN_TAG$}-{:.HASH_DIGITS$}", manifest.hex())
}

/// A tag that only ever leads to this digest. It keeps the image from a registry's garbage
/// collection after the image's own tag has moved on.
pub(super) fn keeping_tag(digest: &Digest) -> String {
    format!("keep-{:.64}", digest.hex())
}

/// A host as one component of a repository's path. Two hosts never get the same.
fn component_for(host: &str) -> String {
    let host = host.to_ascii_lowercase();
    let readable = host.replace(':', "_");
    if !host.contains('_') && is_component(&readable) {
        return readable;
    }
    format!("host-{:.HASH_DIGITS$}", Digest::sha256(host.as_bytes()).hex())
}

/// Whether the path of `host/path` is one that the distribution spec allows.
pub(super) fn is_repository(name: &str) -> bool {
    name.len() <= MAX_NAME && name.split('/').skip(1).all(is_component)
}

fn is_component(text: &str) -> bool {
    let is_in_word = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
    let is_separator = |between: &str| {
        matches!(between, "." | "_" | "__") || between.chars().all(|character| character == '-')
    };
    text.starts_with(is_in_word)
        && text.ends_with(is_in_word)
        && text.split(is_in_word).all(is_separator)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn prefix() -> Prefix {
        "m.example:5000/team/".parse().unwrap()
    }

    #[test]
    fn a_prefix_is_a_host_and_a_valid_path() {
        for good in ["m.example", "localhost/a/b", "[::1]:5000/a__b"] {
            assert_eq!(good.parse::<Prefix>().unwrap().to_string(), good);
        }
        for bad in
            ["", "team", "https://m.example", "me:pw@m.example", "m.example/A", "m.example/a:1"]
        {
            assert!(bad.parse::<Prefix>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_copy_keeps_its_host_its_path_its_tag_and_its_digest() {
        for (image, copy) in [
            ("busybox", "docker.io/library/busybox"),
            ("Quay.io/a/b:V1", "quay.io/a/b:V1"),
            ("r.example:5000/a:1@sha256:00", "r.example_5000/a:1@sha256:00"),
            ("r.example/a-$(arch):$(kernel)", "r.example/a-$(arch):$(kernel)"),
        ] {
            let name = prefix().name_for(image);
            assert_eq!(name, format!("m.example:5000/team/{copy}"));
            assert!(prefix().holds(&name) && !prefix().holds(image), "{image}");
        }
        assert!(!prefix().holds("m.example:5000/teams/a"));
    }

    #[test]
    fn every_host_gets_a_valid_component_of_its_own() {
        let hosts =
            ["a.b", "a.b:1", "a.b_1", "a.b-1", "a.b.1", "a.b.", "a.-b", "[::1]:1", "[::2]:1"];
        let components = BTreeSet::from(hosts.map(component_for));
        assert_eq!(components.len(), hosts.len());
        assert!(components.iter().all(|component| is_component(component)), "{components:?}");
    }

    #[test]
    fn any_file_name_gives_a_valid_tag() {
        let digest = Digest::sha256(b"abc");
        assert_eq!(tag_for_file(".a+b%20.tar.gz", &digest), "a_b_20.tar.gz-ba7816bf8f01cfea");
        assert_eq!(tag_for_file("", &digest), "file-ba7816bf8f01cfea");
        assert!(tag_for_file(&"é".repeat(500), &digest).len() <= 128);
    }
}
