//! Runs the operator's rules on the cluster as it is, and prints the plan.

use shimwright_api::Manifest;

use super::diff;
use super::view::Plan;
use crate::args::{DiffFlags, Format};
use crate::cluster::Cluster;
use crate::error::{Error, Exit};
use crate::output;

pub(crate) async fn run(
    cluster: &Cluster,
    manifests: &[Manifest],
    flags: &DiffFlags,
    format: Format,
) -> Result<Exit, Error> {
    let namespace = cluster.namespace().await?;
    let previews = shimwright_controller::preview(&cluster.client, &namespace, manifests).await;
    let previews = previews.map_err(|error| cluster.error(error))?;
    let mut diffs = Vec::new();
    if flags.diff {
        diffs = diff::diffs(cluster, &namespace, manifests, &previews, flags).await?;
    }
    let plan = Plan::new(manifests, previews, diffs);
    output::print(&plan, format)?;
    Ok(if plan.has_conflict() { Exit::Stalled } else { Exit::Success })
}
