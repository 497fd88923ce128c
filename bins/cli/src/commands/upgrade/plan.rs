//! Decides what moving one NodeRuntime to another version changes. No I/O.

use serde_json::Value;
use shimwright_api::{Arch, pointer};

use crate::commands::upgrade::refusal::Doubt;
use crate::commands::upgrade::source::Source;
use crate::commands::upgrade::template::{Template, items};
use crate::manifests::artifacts::{self, Artifact, SourceKind, redacted};
use crate::yaml::Edit;

/// A NodeRuntime in a file's documents.
pub(super) struct Runtime<'a> {
    /// The NodeRuntime's JSON pointer in the documents.
    pub(super) pointer: String,
    pub(super) json: &'a Value,
    pub(super) template: Option<&'a Template>,
}

/// The version that a runtime is to have.
#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    /// What the user has asked for, which may be older.
    Given(&'a str),
    /// The catalog's version, unless the runtime has a newer one.
    AtLeast(&'a str),
}

#[derive(Debug, PartialEq)]
pub(super) struct Plan {
    pub(super) from: String,
    pub(super) to: String,
    /// The artifacts at their new sources.
    pub(super) artifacts: Vec<(Artifact, Renewal)>,
    /// The edits of all other fields.
    pub(super) edits: Vec<Edit>,
    pub(super) notes: Vec<String>,
}

/// Where a moved artifact's digest comes from.
#[derive(Debug, PartialEq)]
pub(super) enum Renewal {
    /// The catalog has this very source, and its published digest if one is wanted.
    Known(Option<String>),
    LookUp,
    /// The user has left the image without a digest, so its tag only has to exist.
    Confirm,
}

impl Runtime<'_> {
    pub(super) fn name(&self) -> &str {
        self.json["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub(super) fn plan(&self, target: Target<'_>) -> Result<Plan, Doubt> {
        let own = self.own_artifacts()?;
        let from = self.version_of(&own)?;
        let mut notes = Vec::new();
        let to = match target {
            Target::AtLeast(version) if numbers(&from) > numbers(version) => {
                notes.push(format!(
                    "it is newer than the catalog's {version}; --version can go back"
                ));
                from.clone()
            }
            Target::AtLeast(version) | Target::Given(version) => version.to_owned(),
        };
        let edits = Vec::from_iter(self.version_edit(&to));
        let mut plan = Plan { from, to, artifacts: Vec::new(), edits, notes };
        if plan.from != plan.to {
            for artifact in &own {
                let moved = artifact.at(Source::of(artifact).moved(&plan.from, &plan.to));
                let renewal = self.renewal(&moved);
                plan.artifacts.push((moved, renewal));
            }
            self.move_module_images(&mut plan)?;
            self.move_runc_bound(&mut plan);
            self.note_what_stays(&mut plan);
        }
        Ok(plan)
    }

    /// The artifacts that are releases of the runtime, and not something that the user has added.
    fn own_artifacts(&self) -> Result<Vec<Artifact>, Doubt> {
        let is_known = |artifact: &Artifact| {
            self.template.is_some_and(|template| template.is_source_of(artifact))
        };
        let (known, others): (Vec<_>, Vec<_>) =
            artifacts::of_runtime(&self.pointer, self.json).into_iter().partition(is_known);
        if !known.is_empty() {
            // An architecture with only unknown artifacts has the runtime under another file name.
            let is_covered = |other: &Artifact| known.iter().any(|own| share_nodes(own, other));
            return if others.iter().all(is_covered) {
                Ok(known)
            } else {
                Err(Doubt::WhichArtifacts)
            };
        }
        if others.is_empty() {
            return Err(Doubt::NoArtifact);
        }
        // With no name to go by, a source is surely the runtime's only if a node gets no other.
        let has_rival = |one: &Artifact| {
            others.iter().any(|other| share_nodes(one, other) && one.source != other.source)
        };
        if others.iter().any(has_rival) { Err(Doubt::WhichArtifacts) } else { Ok(others) }
    }

    /// The version that `spec.version` and all of the artifacts agree on.
    fn version_of(&self, own: &[Artifact]) -> Result<String, Doubt> {
        let stated = self.stated_version().map(|version| version.trim_start_matches('v'));
        if stated.is_none() && self.template.is_none() {
            return Err(Doubt::NoStatedVersion);
        }
        let mut agreed = stated.map(|version| ("spec.version".to_owned(), version.to_owned()));
        for artifact in own {
            let address = redacted(&artifact.source);
            let Some(found) = Source::of(artifact).version(stated).map(str::to_owned) else {
                return Err(Doubt::NoVersion(address));
            };
            let (other, expected) =
                agreed.get_or_insert_with(|| (address.clone(), found.clone())).clone();
            if found != expected {
                return Err(Doubt::TwoVersions { address, found, other, expected });
            }
        }
        agreed.map(|(_, version)| version).ok_or(Doubt::NoArtifact)
    }

    fn stated_version(&self) -> Option<&str> {
        self.json["spec"]["version"].as_str().filter(|version| !version.is_empty())
    }

    fn version_edit(&self, to: &str) -> Option<Edit> {
        let stated = self.stated_version().unwrap_or_default();
        let value = if stated.starts_with('v') { format!("v{to}") } else { to.to_owned() };
        if value == stated { None } else { Some(self.edit("version", value)) }
    }

    fn renewal(&self, moved: &Artifact) -> Renewal {
        let wants_digest = moved.kind == SourceKind::Url || moved.digest.is_some();
        let mut in_catalog = self.template.into_iter().flat_map(|template| &template.artifacts);
        match in_catalog.find(|known| known.source == moved.source) {
            Some(_) if !wants_digest => Renewal::Known(None),
            Some(known) if known.digest.is_some() => Renewal::Known(known.digest.clone()),
            _ if wants_digest => Renewal::LookUp,
            _ => Renewal::Confirm,
        }
    }

    /// Moves the images of kernel modules, where the entry's own follow its version.
    fn move_module_images(&self, plan: &mut Plan) -> Result<(), Doubt> {
        let Some(template) = self.template else { return Ok(()) };
        let in_template = items(&template.runtime["spec"]["kernelModules"]["mappings"]);
        let mut images = in_template.iter().filter_map(|mapping| mapping["image"].as_str());
        if !images.any(|image| image.contains(template.entry.version)) {
            return Ok(());
        }
        let mappings = items(&self.json["spec"]["kernelModules"]["mappings"]);
        for (index, mapping) in mappings.iter().enumerate() {
            let image = mapping["image"].as_str().unwrap_or_default();
            if image.contains('@') {
                return Err(Doubt::PinnedModuleImage(image.to_owned()));
            }
            let moved = Source::of_image(image).moved(&plan.from, &plan.to);
            plan.notes.push(format!(
                "the modules in {moved} must be of version {} too; that was not checked",
                plan.to
            ));
            if moved != image {
                plan.edits.push(self.edit(&format!("kernelModules/mappings/{index}/image"), moved));
            }
        }
        Ok(())
    }

    /// Moves `requires: {runc: "<version"}`. With the old bound, a node whose own runc is between
    /// the two versions would not get the newer one.
    fn move_runc_bound(&self, plan: &mut Plan) {
        if self.template.is_none_or(|template| template.family() != "runc") {
            return;
        }
        let old_bound = format!("<{}", plan.from);
        for (index, class) in items(&self.json["spec"]["classes"]).iter().enumerate() {
            if class["requires"]["runc"].as_str() == Some(old_bound.as_str()) {
                let field = format!("classes/{index}/requires/runc");
                plan.edits.push(self.edit(&field, format!("<{}", plan.to)));
            }
        }
    }

    /// Names the fields that have the old version in them, and that no edit changes.
    fn note_what_stays(&self, plan: &mut Plan) {
        for field in mentions(&self.json["spec"], "/spec", &plan.from) {
            let at = format!("{}{field}", self.pointer);
            let is_source_of = |artifact: &Artifact| {
                matches!(at.strip_prefix(&artifact.pointer), Some("/url" | "/image"))
            };
            let is_edited = plan.edits.iter().any(|edit| edit.pointer == at)
                || plan.artifacts.iter().any(|(artifact, _)| is_source_of(artifact));
            if !is_edited {
                let field = pointer::spell(&field, self.json);
                plan.notes.push(format!("{field} has {} too, and was left as it is", plan.from));
            }
        }
    }

    fn edit(&self, field_of_spec: &str, value: String) -> Edit {
        Edit { pointer: format!("{}/spec/{field_of_spec}", self.pointer), value, after: None }
    }
}

fn share_nodes(one: &Artifact, other: &Artifact) -> bool {
    match (one.arch(), other.arch()) {
        (Some(one), Some(other)) => one.parse::<Arch>().ok() == other.parse::<Arch>().ok(),
        _ => true,
    }
}

/// The numbers of a version, up to any pre-release, for comparing it with another.
fn numbers(version: &str) -> Vec<u64> {
    let release = version.split(|next: char| !next.is_ascii_digit() && next != '.').next();
    release.unwrap_or_default().split('.').map_while(|number| number.parse().ok()).collect()
}

/// The JSON pointer of each string in `value` that holds `version`, and not as a part of a longer
/// number.
fn mentions(value: &Value, at: &str, version: &str) -> Vec<String> {
    match value {
        Value::String(text) => {
            let is_digit = |character: char| character.is_ascii_digit();
            let is_whole = |start: usize| {
                let (before, after) = (&text[..start], &text[start + version.len()..]);
                !before.trim_end_matches('.').ends_with(is_digit)
                    && !after.trim_start_matches('.').starts_with(is_digit)
            };
            let is_mentioned = text.match_indices(version).any(|(start, _)| is_whole(start));
            if is_mentioned { vec![at.to_owned()] } else { Vec::new() }
        }
        Value::Array(list) => list
            .iter()
            .enumerate()
            .flat_map(|(index, item)| mentions(item, &format!("{at}/{index}"), version))
            .collect(),
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(key, field)| {
                mentions(field, &format!("{at}/{}", pointer::escape(key)), version)
            })
            .collect(),
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use serde_json::json;

    use super::*;
    use crate::{catalog, yaml};

    static TEMPLATES: LazyLock<Vec<Template>> = LazyLock::new(Template::all);

    fn plan_for(json: &Value, target: Target<'_>) -> Result<Plan, Doubt> {
        let template = Template::find(&TEMPLATES, json);
        Runtime { pointer: "/0".to_owned(), json, template }.plan(target)
    }

    fn plan(spec: Value, target: Target<'_>) -> Result<Plan, Doubt> {
        plan_for(&json!({"metadata": {"name": "mine"}, "spec": spec}), target)
    }

    fn sources(plan: &Plan) -> Vec<&str> {
        plan.artifacts.iter().map(|(artifact, _)| artifact.source.as_str()).collect()
    }

    #[test]
    fn each_entry_of_an_older_version_becomes_the_catalogs_own() {
        for Template { entry, runtime, artifacts } in TEMPLATES.iter() {
            let old = catalog::manifest(entry.name, Some("0.0.1")).unwrap();
            let documents = yaml::documents(&old).unwrap();
            let plan = plan_for(&documents[0], Target::AtLeast(entry.version)).unwrap();
            let mut edits = plan.edits;
            for ((moved, renewal), known) in plan.artifacts.iter().zip(artifacts) {
                if moved.kind == SourceKind::Url && known.digest.is_some() {
                    assert_eq!(*renewal, Renewal::Known(known.digest.clone()));
                }
                edits.extend(moved.edits(known.digest.as_deref()));
            }
            let new = yaml::documents(&yaml::apply(&old, &edits).unwrap()).unwrap();
            assert_eq!(new[0], *runtime, "{}", entry.name);
        }
    }

    #[test]
    fn a_file_with_no_version_field_gets_one() {
        let url = "https://mirror/3.2.0/kata-go-static-3.2.0-amd64.tar.zst";
        let plan = plan(json!({"artifacts": [{"url": url}]}), Target::Given("3.3.0")).unwrap();
        assert_eq!(sources(&plan), [url.replace("3.2.0", "3.3.0")]);
        let edit = &plan.edits[0];
        assert_eq!((edit.pointer.as_str(), edit.value.as_str()), ("/0/spec/version", "3.3.0"));
    }

    #[test]
    fn the_users_own_artifact_keeps_its_number_and_is_named() {
        let artifacts = json!([{"url": "https://a/crun-1.28"}, {"url": "https://a/1.28/kubectl"}]);
        let spec = json!({"artifacts": artifacts, "sysctls": {"a.b": "11.28 1.28.1"}});
        let plan = plan(spec, Target::Given("1.29")).unwrap();
        assert_eq!(sources(&plan), ["https://a/crun-1.29"]);
        assert_eq!(plan.notes, ["spec.artifacts[1].url has 1.28 too, and was left as it is"]);
    }

    #[test]
    fn a_runtime_goes_back_only_if_that_is_asked_for() {
        let spec = json!({"version": "v1.100", "artifacts": [{"image": "a/crun:1.100"}]});
        let kept = plan(spec.clone(), Target::AtLeast("1.28")).unwrap();
        assert!(kept.artifacts.is_empty() && kept.edits.is_empty(), "{kept:?}");
        let back = plan(spec, Target::Given("1.28")).unwrap();
        assert_eq!(
            (back.edits[0].value.as_str(), &back.artifacts[0].1),
            ("v1.28", &Renewal::Confirm)
        );
    }

    #[test]
    fn what_is_unclear_is_refused() {
        let doubt = |version: Option<&str>, artifacts: Value| {
            let spec = json!({"version": version, "artifacts": artifacts});
            plan(spec, Target::Given("2.0")).unwrap_err()
        };
        let crun = json!({"arch": "amd64", "url": "https://a/crun-1.1"});
        assert!(matches!(doubt(Some("1.2"), json!([crun])), Doubt::TwoVersions { .. }));
        let newer = json!({"arch": "arm64", "url": "https://a/crun-1.2"});
        assert!(matches!(doubt(None, json!([crun, newer])), Doubt::TwoVersions { .. }));
        let renamed = json!({"arch": "arm64", "url": "https://a/1.1/other"});
        assert_eq!(doubt(None, json!([crun, renamed])), Doubt::WhichArtifacts);
        assert!(matches!(doubt(None, json!([{"image": "crun:latest"}])), Doubt::NoVersion(_)));
        assert_eq!(doubt(None, json!([{"image": "a:1.1"}])), Doubt::NoStatedVersion);
        let two = json!([{"image": "a:1.1"}, {"image": "b:1.1"}]);
        assert_eq!(doubt(Some("1.1"), two), Doubt::WhichArtifacts);
    }
}
