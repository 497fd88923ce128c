//! Reads why each failing node has failed. A NodeRuntime's status has only the first node's reason.

use std::collections::BTreeMap;

use kube::api::ListParams;
use kube::{Api, ResourceExt};
use shimwright_api::{Phase, PhaseSummary};

use crate::cluster::Cluster;
use crate::cluster::objects::{Installation, Runtime};
use crate::commands::status::view::{ReasonsByNode, Report, View};
use crate::error::Error;

/// The reasons that have been read, by runtime and phase. They are read again only when the
/// phase's summary changes.
#[derive(Default)]
pub(super) struct ReasonCache {
    phases: BTreeMap<(String, Phase), CachedPhase>,
}

struct CachedPhase {
    summary: PhaseSummary,
    reasons: ReasonsByNode,
}

impl ReasonCache {
    pub(super) async fn report(
        &mut self,
        cluster: &Cluster,
        runtimes: impl IntoIterator<Item = &Runtime>,
    ) -> Result<Report, Error> {
        let mut report = Report::default();
        for runtime in runtimes {
            report.runtimes.push(self.view(cluster, runtime).await?);
        }
        Ok(report)
    }

    async fn view(&mut self, cluster: &Cluster, runtime: &Runtime) -> Result<View, Error> {
        let name = runtime.name_any();
        let mut failures = BTreeMap::new();
        for summary in runtime.failed_phases() {
            let key = (name.clone(), summary.phase);
            if self.phases.get(&key).is_none_or(|cached| cached.summary != *summary) {
                let reasons = read_reasons(cluster, &name, summary).await?;
                self.phases.insert(key.clone(), CachedPhase { summary: summary.clone(), reasons });
            }
            failures.insert(summary.phase, self.phases[&key].reasons.clone());
        }
        Ok(View::new(runtime, failures))
    }
}

/// Gets the NodeInstallations that the summary names, or lists them all if it names only some.
async fn read_reasons(
    cluster: &Cluster,
    runtime: &str,
    summary: &PhaseSummary,
) -> Result<ReasonsByNode, Error> {
    let api = Api::<Installation>::all(cluster.client.clone());
    let reason = |installation: Installation| {
        let reports = &installation.status.as_ref()?.readable.runtimes;
        let report = reports
            .iter()
            .find(|report| report.name == runtime && report.phase == summary.phase)?;
        Some((installation.name_any(), report.explanation()?.to_string()))
    };
    let found = if usize::try_from(summary.count).is_ok_and(|count| count > summary.nodes.len()) {
        cluster.list(api, ListParams::default(), reason).await
    } else {
        let requests = summary.nodes.iter().map(|node| api.get_opt(node.as_str()));
        futures::future::try_join_all(requests)
            .await
            .map(|installations| installations.into_iter().flatten().filter_map(reason).collect())
            .map_err(|error| cluster.error(error))
    };
    match found {
        // A user who may read only NodeRuntimes still gets the summary's reason.
        Err(Error::Refused(_)) => Ok(BTreeMap::new()),
        found => found.map(BTreeMap::from_iter),
    }
}
