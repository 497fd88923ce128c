//! Reads the files, finds the new digests, and writes all of the files or none.

use std::path::Path;

use shimwright_api::Name;
use shimwright_inputs::{Files, read_runtimes};

use crate::args::Format;
use crate::commands::upgrade::plan::{Plan, Renewal, Runtime, Target};
use crate::commands::upgrade::refusal::Refusal;
use crate::commands::upgrade::report::{Report, Upgraded};
use crate::commands::upgrade::template::Template;
use crate::error::Error;
use crate::manifests::digests::DigestFinder;
use crate::manifests::edited::Edited;
use crate::manifests::{self, artifacts};
use crate::yaml::Edit;
use crate::{catalog, output};

/// A NodeRuntime that the user has asked to move.
struct Chosen<'a> {
    file: &'a Path,
    runtime: Runtime<'a>,
}

pub(crate) async fn run(
    files: &Files,
    version: Option<&str>,
    only: Option<&Name>,
    mut finder: DigestFinder<'_>,
    format: Format,
) -> Result<(), Error> {
    let version = version.map(catalog::plain_version).transpose()?;
    let inputs = read_runtimes(files)?;
    let documents = inputs.iter().map(manifests::documents).collect::<Result<Vec<_>, _>>()?;
    let templates = Template::all();

    let mut chosen = Vec::new();
    for (input, documents) in inputs.iter().zip(&documents) {
        for (pointer, json) in artifacts::runtimes(documents) {
            let runtime = Runtime { pointer, json, template: Template::find(&templates, json) };
            if only.is_none_or(|name| name.as_str() == runtime.name()) {
                chosen.push(Chosen { file: &input.path, runtime });
            }
        }
    }
    if chosen.is_empty() {
        // This says why files have no NodeRuntime, such as for a misspelt kind.
        manifests::parse(&inputs)?;
        if let Some(name) = only {
            return Err(Refusal::NoSuchRuntime(name.clone()).into());
        }
    }
    ensure_version_is_clear(&chosen, version)?;

    // Every refusal comes before the first download.
    let mut report = Report::default();
    let mut plans = Vec::new();
    for Chosen { file, runtime } in &chosen {
        let target = match (version, runtime.template) {
            (Some(version), _) => Target::Given(version),
            (None, Some(template)) => Target::AtLeast(template.entry.version),
            (None, None) => {
                report.skipped.push(runtime.name().to_owned());
                continue;
            }
        };
        let plan = runtime.plan(target).map_err(|doubt| doubt.about(file, runtime.name()))?;
        plans.push((*file, runtime, plan));
    }

    let mut edited = Vec::new();
    for input in &inputs {
        let mut in_file = Vec::new();
        for (file, runtime, plan) in plans.iter().filter(|(file, ..)| *file == input.path.as_path())
        {
            let edits = edits_of(plan, &mut finder).await?;
            report.runtimes.push(Upgraded::new(file, runtime, plan, &edits));
            in_file.extend(edits);
        }
        edited.push(Edited::new(input, &in_file)?);
    }
    manifests::save(&edited, format)?;
    Ok(manifests::report(files, &report, format)?)
}

/// Fails if no runtime has a version to move to, or if `version` would go to runtimes of several
/// projects.
fn ensure_version_is_clear(chosen: &[Chosen<'_>], version: Option<&str>) -> Result<(), Refusal> {
    let families =
        Vec::from_iter(chosen.iter().map(|one| one.runtime.template.map(Template::family)));
    let names = output::some_of(chosen.iter().map(|one| one.runtime.name()), chosen.len());
    if version.is_none() && families.iter().all(Option::is_none) {
        return Err(Refusal::NotInCatalog(names));
    }
    let is_one_family = families.windows(2).all(|pair| pair[0].is_some() && pair[0] == pair[1]);
    if version.is_some() && !is_one_family {
        return Err(Refusal::SeveralProjects(names));
    }
    Ok(())
}

/// All of a plan's edits, with the digests that it needs.
async fn edits_of(plan: &Plan, finder: &mut DigestFinder<'_>) -> Result<Vec<Edit>, Error> {
    let mut edits = plan.edits.clone();
    for (artifact, renewal) in &plan.artifacts {
        let digest = match renewal {
            Renewal::Known(digest) => digest.clone(),
            Renewal::LookUp => Some(finder.digest_of(artifact).await?),
            Renewal::Confirm => {
                finder.digest_of(artifact).await?;
                None
            }
        };
        edits.extend(artifact.edits(digest.as_deref()));
    }
    Ok(edits)
}
