//! The Jobs to create and to delete for a runtime's own `jobs`.

use crate::fleet::input::jobs::JobState;
use crate::fleet::state::jobs::JobRequest;
use crate::fleet::state::runtime_on_fleet::RuntimeOnFleet;

/// The Job of one runtime to create, and the names of those to delete.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct JobPlan<'a> {
    /// The Job to create.
    pub create: Option<JobRequest<'a>>,
    /// The Jobs to delete.
    pub delete: Vec<&'a str>,
}

impl<'a> JobPlan<'a> {
    /// Plans a runtime's own jobs, which run one at a time. A failed Job stays, with its log, until
    /// a retry or an edit.
    pub(crate) fn of(fleet: &RuntimeOnFleet<'a, '_>) -> Self {
        let jobs = &fleet.runtime.jobs;
        let mut plan = Self { create: None, delete: jobs.outdated.clone() };
        let Some(request) = fleet.due_job() else { return plan };
        if let Some((name, job)) = jobs.present.get_key_value(&request.name) {
            let is_retried = job.retry.as_ref() != fleet.runtime.retry;
            if is_retried && matches!(job.state, JobState::Failed(_)) {
                plan.delete.push(name.as_str());
            }
        } else if jobs.running.is_none() {
            plan.create = Some(request.clone());
        }
        plan
    }
}
