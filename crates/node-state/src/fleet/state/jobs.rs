//! Which of a runtime's own jobs has yet to succeed.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};
use shimwright_api::{ClusterJob, Name, RemovalPolicy, Text};

use crate::fleet::input::jobs::{JobState, PresentJob};
use crate::fleet::input::runtime::Runtime;
use crate::fleet::state::claims::Conflict;

static NO_JOBS: BTreeMap<String, PresentJob> = BTreeMap::new();

/// A Job that the spec asks for.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct JobRequest<'a> {
    /// The Job's name, which changes with each edit of `job`.
    pub name: String,
    /// What the Job runs.
    pub job: &'a ClusterJob,
}

impl<'a> JobRequest<'a> {
    /// Names the Job for `job`. The name goes into a label of the Job's pods, so it has at most 63
    /// characters. Each release must give the same name, or an upgrade of the operator would run
    /// every job again.
    fn new(runtime: &Name, when: &str, job: &'a ClusterJob) -> Self {
        let hash = Sha256::digest(serde_json::to_vec(&(runtime, job)).unwrap_or_default());
        Self { name: format!("{runtime:.43}-{when}-{}", hex::encode(&hash[..6])), job }
    }
}

/// A runtime's own jobs, compared with the Jobs that exist.
pub(crate) struct JobsView<'a> {
    /// The job that has yet to succeed. A live runtime's rollout waits for it, and so does a
    /// deleted runtime's finalizer.
    pub(crate) awaited: Option<JobRequest<'a>>,
    /// Why a deletion cannot tell what `afterLastNode` is, and so must wait for an edit.
    pub(crate) mistake: Option<&'a str>,
    pub(crate) present: &'a BTreeMap<String, PresentJob>,
    /// The Job or the pod that must end before another Job starts, in words.
    pub(crate) running: Option<String>,
    /// The Jobs that the spec no longer asks for.
    pub(crate) outdated: Vec<&'a str>,
    /// The next value of `status.preparedBy`. It outlasts the Job, so deleting a finished Job does
    /// not run it again.
    pub(crate) prepared_by: Option<Text>,
    /// The next value of `status.needsCleanup`. It outlasts the Jobs too, since a failed Job may
    /// have made something and then been deleted.
    pub(crate) needs_cleanup: bool,
}

impl<'a> JobsView<'a> {
    /// The jobs of a runtime whose NodeRuntime is gone.
    pub(crate) fn none() -> Self {
        Self {
            awaited: None,
            mistake: None,
            present: &NO_JOBS,
            running: None,
            outdated: Vec::new(),
            prepared_by: None,
            needs_cleanup: false,
        }
    }

    pub(crate) fn of(runtime: &'a Runtime, conflict: &Conflict) -> Self {
        let Runtime { name, jobs, .. } = runtime;
        let before = jobs.wanted.before_first_node.as_ref();
        let before = before.map(|job| JobRequest::new(name, "before", job));
        let after = jobs.wanted.after_last_node.as_ref();
        let after = after.map(|job| JobRequest::new(name, "after", job));
        let has_succeeded = |request: &JobRequest<'_>| {
            jobs.prepared_by.as_ref().is_some_and(|recorded| recorded.as_str() == request.name)
                || jobs
                    .present
                    .get(&request.name)
                    .is_some_and(|job| job.state == JobState::Succeeded)
        };

        let prepared_by = match &before {
            Some(request) if has_succeeded(request) => request.name.parse().ok(),
            _ => jobs.prepared_by.clone(),
        };
        // While the spec cannot be used no Job is outdated, so that a mistake stops no Job that
        // runs.
        let is_outdated = |present: &&str| {
            runtime.spec().is_some()
                && before.iter().chain(&after).all(|request| request.name != *present)
        };
        let outdated = jobs.present.keys().map(String::as_str).filter(is_outdated).collect();

        // A runtime that never began, as after a conflict, must not run `afterLastNode`. That would
        // clear away what the other runtime has made.
        let begins_without_job = before.is_none()
            && after.is_some()
            && runtime.live_spec().is_some()
            && conflict.message.is_none();
        let needs_cleanup = jobs.needs_cleanup || !jobs.present.is_empty() || begins_without_job;
        let cleans_up = runtime.deleted.is_some()
            && needs_cleanup
            && runtime.removal.policy == RemovalPolicy::Uninstall;
        let next = if runtime.deleted.is_none() {
            before
        } else if cleans_up {
            after
        } else {
            None
        };
        Self {
            awaited: next.filter(|request| !has_succeeded(request)),
            mistake: if cleans_up { jobs.mistake.as_deref() } else { None },
            present: &jobs.present,
            running: jobs.describe_running(),
            outdated,
            prepared_by,
            needs_cleanup,
        }
    }
}
