//! The module images of kernels that no node runs yet.
//!
//! The operator asks no registry, so a Job pulls each image and checks it. If the registry lacks
//! the image, its build follows, and then another check. Only the Jobs show how far that has got,
//! so they stay until a node has proven the modules on that kernel.

use std::collections::{BTreeMap, BTreeSet};

use shimwright_api::{Arch, ImageName, KernelMapping, KernelModules, Phase};

use crate::fleet::input::runtime::BuildState;
use crate::fleet::state::builds::{AwaitedBuild, BuildRequest, name_of_job};
use crate::fleet::state::runtime_on_fleet::RuntimeOnFleet;
use crate::fleet::state::runtime_view::RuntimeView;

/// A check of one image.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct CheckRequest<'a> {
    /// The name of the Job. It changes with the mapping, with each build of the image, and with the
    /// retry annotation.
    pub name: String,
    /// The image to pull.
    pub image: ImageName,
    /// The kernel's release.
    pub kernel: &'a str,
    /// The architecture to check on.
    pub arch: Arch,
    /// The mapping that the kernel matches.
    pub mapping: &'a KernelMapping,
}

/// How far an image has got, from the best to the worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Progress {
    Checked,
    Pending,
    Failed,
}

/// One upcoming kernel on one architecture.
pub(crate) struct Upcoming<'a> {
    pub(crate) progress: Progress,
    pub(crate) message: String,
    /// The check that is to exist.
    pub(crate) check: Option<CheckRequest<'a>>,
    /// The build that is to exist.
    pub(crate) build: Option<BuildRequest<'a>>,
}

impl<'a> Upcoming<'a> {
    /// Each upcoming kernel, for each architecture of the runtime's nodes.
    pub(crate) fn all(fleet: &RuntimeOnFleet<'a, '_>) -> Vec<Self> {
        let runtime = fleet.runtime;
        let modules = runtime.live_spec().and_then(|spec| spec.kernel_modules.as_ref());
        let Some(modules) = modules.filter(|modules| !modules.upcoming_kernels.is_empty()) else {
            return Vec::new();
        };
        if runtime.conflict.exposes_secret {
            let message = "no Job starts until the runtime's conflict is resolved".to_owned();
            return vec![Self::without_jobs(Progress::Failed, message)];
        }
        let mut proven: BTreeMap<Arch, BTreeSet<&str>> = BTreeMap::new();
        for state in &fleet.nodes {
            if state.is_wanted
                && state.node.why_unfit().is_none()
                && let Some(Ok(arch)) = state.node.arch_label().map(str::parse::<Arch>)
            {
                let kernels = proven.entry(arch).or_default();
                if state.phase == Phase::Installed && !state.node.has_rebooted() {
                    kernels.insert(state.node.kernel);
                }
            }
        }
        if proven.is_empty() {
            let message = "the runtime has no node, so no architecture is known".to_owned();
            return vec![Self::without_jobs(Progress::Pending, message)];
        }
        let mut all = Vec::new();
        for kernel in
            BTreeSet::from_iter(modules.upcoming_kernels.iter().map(|kernel| kernel.as_str()))
        {
            for (arch, kernels) in &proven {
                let mut upcoming =
                    if kernels.contains(kernel) && modules.mapping_for(kernel).is_some() {
                        let message = "a node runs it, and has proven its modules".to_owned();
                        Self::without_jobs(Progress::Checked, message)
                    } else {
                        Self::of(runtime, modules, kernel, *arch)
                    };
                upcoming.message = format!("{kernel} on {arch}: {}", upcoming.message);
                all.push(upcoming);
            }
        }
        all
    }

    fn without_jobs(progress: Progress, message: String) -> Self {
        Self { progress, message, check: None, build: None }
    }

    fn of(
        runtime: &RuntimeView<'a>,
        modules: &'a KernelModules,
        kernel: &'a str,
        arch: Arch,
    ) -> Self {
        let Some(mapping) = modules.mapping_for(kernel) else {
            return Self::without_jobs(
                Progress::Failed,
                "no mapping matches it; add one to kernelModules.mappings".to_owned(),
            );
        };
        let image = match mapping.image.expand(kernel, arch) {
            Ok(image) => image,
            Err(error) => {
                return Self::without_jobs(Progress::Failed, format!("its image {error}"));
            }
        };
        let builds = &runtime.builds;
        let state_of = |name: &str| builds.jobs.and_then(|jobs| jobs.get(name));
        let built = builds.images.iter().find(|pin| pin.image == image);
        let identity =
            serde_json::json!([runtime.name, runtime.retry, kernel, arch, mapping, built]);
        let name = name_of_job(&runtime.name, "check", &identity);
        let checked = state_of(&name);
        let is_missing = matches!(checked, Some(BuildState::Failed(log)) if lacks_image(log));
        let request = builds.request_on(kernel, &arch.to_string());
        let build = request
            .map(|request| AwaitedBuild { request, state: state_of(&request.name) })
            .filter(|build| is_missing || build.state.is_some());
        let mut upcoming = Self::after_check(&name, &image, checked);
        upcoming.check = Some(CheckRequest { name, image, kernel, arch, mapping });
        if let Some(build) = build {
            // A build that has succeeded has nothing to explain, so the check of the image that it
            // pushed decides.
            if let Some(message) = build.explain() {
                upcoming.message = message;
                upcoming.progress =
                    if build.is_under_way() { Progress::Pending } else { Progress::Failed };
            }
            if !build.request.lacks_push_login() {
                upcoming.build = request.cloned();
            }
        }
        upcoming
    }

    fn after_check(job: &str, image: &ImageName, state: Option<&BuildState>) -> Self {
        match state {
            None | Some(BuildState::Running(None)) => {
                Self::without_jobs(Progress::Pending, format!("the Job {job} is checking {image}"))
            }
            Some(BuildState::Running(Some(why))) => Self::without_jobs(
                Progress::Pending,
                format!("the Job {job} is to check {image}, and {why}"),
            ),
            Some(BuildState::Succeeded(_)) => {
                Self::without_jobs(Progress::Checked, format!("{image} has passed its check"))
            }
            Some(BuildState::Failed(log)) => Self::without_jobs(
                Progress::Failed,
                format!(
                    "{image} has failed its check; mend it or delete its tag, and run `shimwright retry`. The log of the Job {job} ends:\n{log}"
                ),
            ),
        }
    }
}

/// Whether buildah's log says that the registry lacks the image. After any other failure the image
/// may be there, and a build would overwrite it.
fn lacks_image(log: &str) -> bool {
    // Only the registry's own answer counts. buildah prints the mirrors' answers before it, in
    // brackets.
    let of_registry = log.rsplit_once("]): ").map_or(log, |(_, rest)| rest);
    let Some((_, answer)) = of_registry.rsplit_once("reading manifest") else { return false };
    let missing = ["manifest unknown", "name unknown", "not found", "StatusCode: 404"];
    missing.into_iter().any(|words| answer.contains(words))
}
