//! Turns the host's errors and waits into the failures that the installer's state machine takes.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use shimwright_api::{FailureLogs, LogText, Name, Reason};
use shimwright_host::{Blocker, Error, ErrorClass, Host};
use shimwright_node_state::installer::Failure;

/// A wait for pods.
pub(crate) fn wait_for(blocker: &Blocker) -> Failure {
    let mut wait = Failure::new(Reason::PodsRunning, blocker);
    wait.handlers = blocker.handlers().into();
    wait.resource = blocker.resource().cloned();
    wait.is_for_bystanders = blocker.is_for_bystanders();
    wait.pods_to_replace =
        blocker.pods_to_replace().iter().filter_map(|pod| pod.parse().ok()).collect();
    wait
}

/// The failure of a download or a check, which changes nothing and runs no program of the runtime.
pub(crate) fn failure(error: &Error) -> Failure {
    let mut failure = Failure::new(error.reason(), error);
    failure.retry_after = error.retry_after();
    failure.missing = error.missing().cloned().map(Box::new);
    failure
}

/// The failure of a `job` that `host` has recorded, with its logs. It is logged too: a wait as
/// information, and anything else as an error.
pub(crate) async fn failure_of_job(host: &Host, name: &Name, job: &str, error: &Error) -> Failure {
    let mut failure = failure(error);
    if error.class() == ErrorClass::WaitForTurn {
        tracing::info!(runtime = name.as_str(), job, %error, "waiting");
        return failure;
    }
    tracing::error!(runtime = name.as_str(), job, %error, "failed");
    let mut logs = FailureLogs::new(now());
    let printed = host.logs_of(name, error).await;
    logs.installer = LogText::tail(&printed.installer);
    logs.daemon = LogText::tail(&printed.daemon);
    logs.runtime = LogText::tail(&printed.runtime);
    failure.logs = Some(Box::new(logs));
    failure.effect = host.effect_on(name);
    failure
}

/// The time in whole seconds, which is what the API server stores. With a finer time, the status
/// would differ from what is read back.
pub(crate) fn now() -> Time {
    Time(Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default())
}
