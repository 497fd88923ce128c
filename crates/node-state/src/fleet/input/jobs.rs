//! A runtime's own `jobs`, and the Jobs that exist for them.

use std::collections::BTreeMap;

use shimwright_api::{Jobs, Text};

/// What is asked and known of a runtime's own jobs.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct RuntimeJobs {
    /// The spec's `jobs`, which hold even if the rest of the spec breaks a rule.
    pub wanted: Jobs,
    /// Why the spec's `jobs` cannot be read. Then `wanted` has none.
    pub mistake: Option<String>,
    /// The Jobs that exist for the runtime's `jobs`, by name.
    pub present: BTreeMap<String, PresentJob>,
    /// The name of a job's pod that has not ended. Such a pod can outlive its Job, and may belong
    /// to an earlier NodeRuntime of this name.
    pub live_pod: Option<String>,
    /// The Job that the status records as the last `beforeFirstNode` to succeed.
    pub prepared_by: Option<Text>,
    /// Whether the status records that a deletion is to run `afterLastNode`.
    pub needs_cleanup: bool,
}

impl RuntimeJobs {
    /// Names the Job or the pod that must end before another Job starts.
    pub(crate) fn describe_running(&self) -> Option<String> {
        let running =
            self.present.iter().find(|(_, job)| matches!(job.state, JobState::Running(_)));
        match running {
            Some((name, _)) => Some(format!("the Job {name}")),
            None => self.live_pod.as_ref().map(|name| format!("the pod {name}")),
        }
    }
}

/// A Job that exists.
#[derive(Debug, Clone, PartialEq)]
pub struct PresentJob {
    /// How the Job stands.
    pub state: JobState,
    /// The value that the runtime's retry annotation had when the Job was created.
    pub retry: Option<Text>,
}

/// How a Job stands.
#[derive(Debug, Clone, PartialEq)]
pub enum JobState {
    /// The Job has not ended. If it is held up, the text says why.
    Running(Option<String>),
    /// The Job's container exited with 0.
    Succeeded,
    /// The Job failed. The text says how.
    Failed(String),
}
