//! The build Jobs to create and to delete.

use std::collections::{BTreeMap, BTreeSet};

use shimwright_api::Phase;

use crate::fleet::state::builds::BuildRequest;
use crate::fleet::state::runtime_on_fleet::RuntimeOnFleet;
use crate::fleet::state::upcoming::{CheckRequest, Upcoming};

/// The Jobs of one runtime to create, and the names of those to delete.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct BuildPlan<'a> {
    /// The Jobs to create.
    pub create: Vec<BuildRequest<'a>>,
    /// The Jobs to create that check the images of upcoming kernels.
    pub check: Vec<CheckRequest<'a>>,
    /// The Jobs to delete.
    pub delete: Vec<&'a str>,
}

impl<'a> BuildPlan<'a> {
    /// Plans a runtime's build and check Jobs. A build's Job stays until all the nodes that need
    /// its image are installed, so that no edit of the spec starts the build again.
    pub(crate) fn of(fleet: &RuntimeOnFleet<'a, '_>, upcoming: &[Upcoming<'a>]) -> Self {
        let builds = &fleet.runtime.builds;
        let Some(jobs) = builds.jobs else { return Self::default() };
        if fleet.runtime.conflict.exposes_secret {
            return Self::default();
        }
        let mut needed = BTreeSet::new();
        let mut missing = BTreeMap::new();
        for state in &fleet.nodes {
            let is_open =
                state.is_wanted && !matches!(state.phase, Phase::Installed | Phase::Ineligible);
            if is_open && let Some(request) = builds.request_for(state.node) {
                needed.insert(request.name.as_str());
                if state.awaits_build() && !jobs.contains_key(&request.name) {
                    missing.insert(request.name.as_str(), request);
                }
            }
        }
        for request in upcoming.iter().filter_map(|kernel| kernel.build.as_ref()) {
            needed.insert(request.name.as_str());
            if !jobs.contains_key(&request.name) {
                missing.insert(request.name.as_str(), request);
            }
        }
        let checks = || upcoming.iter().filter_map(|kernel| kernel.check.as_ref());
        needed.extend(checks().map(|request| request.name.as_str()));
        Self {
            create: missing.into_values().cloned().collect(),
            check: checks().filter(|request| !jobs.contains_key(&request.name)).cloned().collect(),
            delete: jobs.keys().map(String::as_str).filter(|name| !needed.contains(name)).collect(),
        }
    }
}
