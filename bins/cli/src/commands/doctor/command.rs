//! Runs the checks in order, and prints what they find.

use crate::args::Format;
use crate::cluster::Cluster;
use crate::commands::doctor::findings::Findings;
use crate::commands::doctor::{chart, fleet};
use crate::error::{Error, Exit};
use crate::output;

pub(crate) async fn run(cluster: &Cluster, format: Format) -> Result<Exit, Error> {
    let mut report = Findings::default();
    macro_rules! examine {
        ($($subject:literal: $examine:path,)+) => {$(
            let mut check = report.check($subject);
            let result = $examine(cluster, &mut check).await;
            check.end(result)?;
        )+};
    }
    examine! {
        "cluster": chart::cluster,
        "CRDs": chart::crds,
        "operator": chart::operator,
        "installers": chart::installers,
        "nodes": fleet::nodes,
        "runtimes": fleet::runtimes,
    }
    output::print(&report, format)?;
    Ok(if report.has_problem() { Exit::Stalled } else { Exit::Success })
}
