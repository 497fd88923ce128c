//! Whether the node has had an artifact before, going by its record.

use shimwright_api::{Artifact, ImageName, Name, Pin};

use crate::record::Record;
use crate::variables::can_vary;

/// What the node has had of an artifact before. That decides which requests and checks it needs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ArtifactHistory<'a> {
    /// A download ahead of the change has got the artifact already, and checked its signature.
    Downloaded,
    /// An installed revision has the artifact from the same source, so a kept download may be used
    /// in place of that source.
    Installed,
    /// The runtime's installed revision has the same digest under this other image name.
    Renamed(&'a ImageName),
    /// The node has not had the artifact.
    New,
}

/// Looks `artifact` up in the record. `name` is the runtime that wants it.
pub fn history_of<'a>(record: &'a Record, name: &Name, artifact: &Artifact) -> ArtifactHistory<'a> {
    let has_digest = |installed: &&Artifact| installed.digest == artifact.digest;
    let has_source =
        |installed: &Artifact| installed.url == artifact.url && installed.image == artifact.image;
    let all = record.runtimes.values().flat_map(|payload| &payload.artifacts);
    // A URL with a variable may lead somewhere else than it did.
    let is_installed = all.filter(has_digest).any(has_source) && !can_vary(&artifact.url)
        || record.modules.values().any(|staged| Some(&staged.image) == pin_of(artifact).as_ref());
    if is_installed {
        return ArtifactHistory::Installed;
    }
    let own = record.runtimes.get(name).into_iter().flat_map(|payload| &payload.artifacts);
    let earlier = own.filter(has_digest).find_map(|installed| installed.image.as_ref());
    earlier.map_or(ArtifactHistory::New, ArtifactHistory::Renamed)
}

/// An artifact's image and digest. `None` unless it has both.
pub fn pin_of(artifact: &Artifact) -> Option<Pin> {
    Some(Pin::new(artifact.image.clone()?, artifact.digest.clone()?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn artifact(kind: &str, source: &str, digit: &str) -> Artifact {
        let mut fields = json!({"digest": format!("sha256:{}", digit.repeat(64))});
        fields[kind] = json!(source);
        serde_json::from_value(fields).unwrap()
    }

    fn name(text: &str) -> Name {
        text.parse().unwrap()
    }

    /// A record whose runtime `a` has this artifact.
    fn record_with(installed: &Artifact) -> Record {
        let payload = serde_json::from_value(json!({"artifacts": [installed]})).unwrap();
        Record { runtimes: [(name("a"), payload)].into(), ..Record::default() }
    }

    #[test]
    fn a_source_counts_for_every_runtime_and_an_earlier_name_only_for_its_own() {
        let installed = artifact("image", "example.com/a:1", "1");
        let record = record_with(&installed);
        assert_eq!(history_of(&record, &name("b"), &installed), ArtifactHistory::Installed);
        let renamed = artifact("image", "example.com/a:2", "1");
        let earlier = installed.image.as_ref().unwrap();
        assert_eq!(history_of(&record, &name("a"), &renamed), ArtifactHistory::Renamed(earlier));
        assert_eq!(history_of(&record, &name("b"), &renamed), ArtifactHistory::New);
        let rebuilt = artifact("image", "example.com/a:1", "2");
        assert_eq!(history_of(&record, &name("a"), &rebuilt), ArtifactHistory::New);
    }

    #[test]
    fn a_url_that_can_vary_is_always_new() {
        let installed = artifact("url", "https://example.com/$(kernel).tar", "1");
        let record = record_with(&installed);
        assert_eq!(history_of(&record, &name("a"), &installed), ArtifactHistory::New);
    }
}
