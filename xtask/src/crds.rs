//! The files that are written from others: the chart's CRDs, and the references of the API and the chart.

use std::path::PathBuf;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::ResourceExt;
use similar::TextDiff;

use crate::error::{Error, Result, at};
use crate::workspace;

const HEADER: &str = "# Written by `cargo xtask crds` from crates/api. Do not edit.\n";

/// Each generated file's path and text. The CRDs are templates of the chart, because Helm never
/// upgrades what is in `crds/`.
fn files() -> Result<Vec<(PathBuf, String)>> {
    let file = |mut crd: CustomResourceDefinition| {
        // Helm must keep the CRDs on uninstall, because deleting a CRD deletes every NodeRuntime.
        crd.annotations_mut().insert("helm.sh/resource-policy".to_owned(), "keep".to_owned());
        let path = workspace::chart().join(format!("templates/crd-{}.yaml", crd.spec.names.plural));
        Ok((path, format!("{HEADER}{}", serde_saphyr::to_string(&crd)?)))
    };
    let crds = shimwright_api::crds();
    let reference = (workspace::root().join("docs/api.md"), crate::reference::page(&crds));
    let values = (workspace::root().join("docs/chart.md"), crate::chart_reference::page()?);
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
