//! The Ready condition of a runtime that waits for one of its own jobs.

use crate::fleet::input::jobs::JobState;
use crate::fleet::state::runtime_on_fleet::RuntimeOnFleet;
use crate::fleet::status::readiness::{Readiness, Summary};
use crate::fleet::status::reason::ConditionReason;

/// The Ready condition while the runtime waits for one of its jobs. Gives `None` at any other time.
pub(crate) fn readiness(fleet: &RuntimeOnFleet<'_, '_>) -> Option<Readiness> {
    let runtime = fleet.runtime;
    if let Some(mistake) = runtime.jobs.mistake {
        let message = format!("jobs.{mistake}; the deletion waits until that is corrected");
        return Some(Readiness::stalled(ConditionReason::InvalidSpec, message));
    }
    let name = &fleet.due_job()?.name;
    let field =
        if runtime.deleted.is_some() { "jobs.afterLastNode" } else { "jobs.beforeFirstNode" };
    let headline = match runtime.jobs.present.get(name).map(|job| &job.state) {
        Some(JobState::Failed(how)) => {
            let message = format!(
                "the Job {name} of {field} failed: {how}; running pods are not affected; see `kubectl logs job/{name}` in Shimwright's namespace, and then edit {field} or run `shimwright retry {}`",
                runtime.name
            );
            return Some(Readiness::stalled(ConditionReason::JobFailed, message));
        }
        Some(JobState::Running(Some(why))) => {
            format!("waiting for the Job {name} of {field}: {why}")
        }
        Some(_) => format!("waiting for the Job {name} of {field}"),
        None => match &runtime.jobs.running {
            Some(running) => format!("{field} starts once {running} has ended, or is deleted"),
            None => format!("starting the Job {name} of {field}"),
        },
    };
    Some(Readiness {
        summary: Summary::Reconciling,
        reason: ConditionReason::JobRunning,
        headline,
        detail: None,
    })
}
