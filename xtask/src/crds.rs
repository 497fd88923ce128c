//! The files that are written from others: the chart's CRDs, and the references of the API and the chart.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use shimwright_lab::Run;
use similar::TextDiff;

use crate::cargo::{Arch, Profile};
use crate::error::{Error, Result, at};
use crate::workspace;

const HEADER: &str = "# Written by `cargo xtask crds` from crates/api. Do not edit.\n";

/// The CRDs, as an example of the API's crate prints them. If xtask linked that crate, Kubernetes'
/// types would be compiled once more, before any task could start.
fn crds() -> Result<Vec<Value>> {
    Profile::Lab.cargo(Arch::HERE, &["build", "--workspace", "--example=print_crds"]).show()?;
    let program = Profile::Lab.binaries(Arch::HERE)?.join("examples/print_crds");
    Ok(serde_json::from_str(&Command::new(program).read()?)?)
}

/// Each generated file's path and text. The CRDs are templates of the chart, because Helm never
/// upgrades what is in `crds/`.
fn files() -> Result<Vec<(PathBuf, String)>> {
    let file = |mut crd: Value| {
        // Helm must keep the CRDs on uninstall, because deleting a CRD deletes every NodeRuntime.
        crd["metadata"]["annotations"]["helm.sh/resource-policy"] = json!("keep");
        crd.sort_all_objects();
        let plural = crd["spec"]["names"]["plural"].as_str().unwrap_or_default();
        let path = workspace::chart().join(format!("templates/crd-{plural}.yaml"));
        Ok((path, format!("{HEADER}{}", serde_saphyr::to_string(&crd)?)))
    };
    let crds = crds()?;
    let reference =
        (workspace::root().join("docs/reference/api.md"), crate::reference::page(&crds));
    let values =
        (workspace::root().join("docs/reference/chart.md"), crate::chart_reference::page()?);
    crds.into_iter().map(file).chain([Ok(reference), Ok(values)]).collect()
}

pub(crate) fn write() -> Result {
    files()?.iter().try_for_each(|(path, text)| std::fs::write(path, text).map_err(at(path)))
}

pub(crate) fn check() -> Result {
    for (path, wanted) in files()? {
        let found = std::fs::read_to_string(&path).unwrap_or_default();
        if found != wanted {
            let diff = TextDiff::from_lines(&found, &wanted);
            let name = path.display().to_string();
            return Err(Error::StaleCrds(diff.unified_diff().header(&name, "wanted").to_string()));
        }
    }
    Ok(())
}
