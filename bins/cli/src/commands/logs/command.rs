//! Reads the failures from the nodes' NodeInstallations, where their installers have put them.

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use shimwright_api::Name;

use crate::args::Format;
use crate::cluster::objects::{Installation, Runtime};
use crate::cluster::{Cluster, component};
use crate::commands::logs::failures::Failures;
use crate::commands::logs::view::View;
use crate::error::{Error, Exit};
use crate::output;

/// Stands in a command for a namespace that the user may not look up.
const UNKNOWN_NAMESPACE: &str = "NAMESPACE";

pub(crate) async fn run(
    cluster: &Cluster,
    name: Name,
    node: Option<String>,
    format: Format,
) -> Result<Exit, Error> {
    let runtime = Runtime::get(cluster, &name).await?;
    let params = match &node {
        Some(node) => ListParams::default().fields(&format!("metadata.name={node}")),
        None => ListParams::default(),
    };
    let mut failures = Failures::default();
    let reporting = cluster
        .list(Api::all(cluster.client.clone()), params, |installation: Installation| {
            let report = installation.status.as_ref()?.readable.runtime(&name)?;
            failures.add_report(&installation.name_any(), report);
            Some(())
        })
        .await?;
    for summary in runtime.failed_phases() {
        failures.add_unreported(summary, node.as_deref());
    }
    if let Some(status) = &runtime.status {
        failures.add_versions(status);
    }
    let failures = failures.into_groups();
    if let Some(node) = &node
        && reporting.is_empty()
        && failures.is_empty()
    {
        return Err(Error::NoReport { node: node.clone(), runtime: name });
    }
    let exit = if failures.is_empty() { Exit::Success } else { Exit::Stalled };
    let live_log = live_log_command(cluster, node.as_deref()).await;
    output::print(&View { name, node, failures, live_log }, format)?;
    Ok(exit)
}

/// The command that prints the log of the installer on `node`, or else those of all installers. It is
/// only advice, so a lookup that fails makes it less exact and is no error.
async fn live_log_command(cluster: &Cluster, node: Option<&str>) -> String {
    let namespace = cluster.namespace().await.unwrap_or_else(|_| UNKNOWN_NAMESPACE.to_owned());
    if let Some(node) = node {
        let pods = Api::<Pod>::namespaced(cluster.client.clone(), &namespace);
        let on_node = component("installer").fields(&format!("spec.nodeName={node}"));
        let names = cluster.list(pods, on_node, |pod| Some(pod.name_any())).await;
        if let Some(pod) = names.unwrap_or_default().pop() {
            return format!("kubectl logs -n {namespace} {pod}");
        }
    }
    format!("kubectl logs -n {namespace} -l app.kubernetes.io/component=installer --prefix")
}
