//! Gathers what was printed at a failure, once its change has been undone.
//!
//! The output of a program that has failed is kept by its error. The journal and the daemon's log file
//! outlast an undo, and are read now.

use std::iter::successors;

use shimwright_api::Name;
use shimwright_node_plan::logs::bears_on_daemon;
use shimwright_node_plan::record::ServiceId;

use super::thread::on_own_thread;
use crate::check::proof::container::ContainerFault;
use crate::interface::error::Error;
use crate::interface::progress::Control;
use crate::interface::report::Logs;
use crate::node::context::Node;
use crate::sys::isolated_daemon::NotServing;
use crate::sys::on_node::FailedCommand;
use crate::sys::unit_log::end_of_log;

/// The logs of the runtime `name`, whose last call has failed with `error`.
pub(crate) async fn gather_logs(node: &Node, name: &Name, error: &Error) -> Logs {
    node.transcript.note_failure(name, error);
    let account = node.transcript.account(name);
    let went_on_after_undo =
        matches!(error, Error::Restore { .. } | Error::DefaultHandlerWasBroken(_));
    let daemon_log = if !bears_on_daemon(error.reason()) {
        None
    } else if went_on_after_undo {
        node.transcript.daemon_log()
    } else {
        account.daemon_log_before_undo.or_else(|| node.transcript.daemon_log())
    };
    let unit = failed_unit(first_failure(error));
    let mut logs = kept_by(first_failure(error));
    logs.installer = account.lines.join("\n");
    if daemon_log.is_none() && unit.is_none() {
        return logs;
    }
    let mut completed = logs.clone();
    let read = on_own_thread("logs", node, Control::default(), async move |node, _control| {
        if let Some(log) = daemon_log {
            let lines = log.read(&node.root).await;
            append(&mut completed.daemon, &lines.daemon);
            // What the failed program itself has printed stays last, where no limit cuts it off.
            let own_output = std::mem::replace(&mut completed.runtime, lines.shims);
            append(&mut completed.runtime, &own_output);
        }
        if let Some(unit) = unit {
            append(&mut completed.runtime, &end_of_log(&node.root, &unit).await);
        }
        Ok(completed)
    });
    read.await.unwrap_or(logs)
}

/// The failure that an undo which has failed too was for. Any other error is its own first failure.
fn first_failure(error: &Error) -> &Error {
    match error {
        Error::Restore { why, .. } => why.downcast_ref::<Error>().unwrap_or(error),
        _ => error,
    }
}

/// The unit of the runtime's service or snapshotter that has failed, if one has.
fn failed_unit(error: &Error) -> Option<String> {
    match error {
        Error::Service { service, .. } => Some(service.unit()),
        Error::Snapshotter(name, _) => Some(ServiceId::Snapshotter(name.clone()).unit()),
        _ => None,
    }
}

/// The output that the causes of an error have kept.
fn kept_by(error: &Error) -> Logs {
    let mut logs = Logs::default();
    let outermost: &(dyn std::error::Error + 'static) = error;
    for cause in successors(Some(outermost), |&cause| cause.source()) {
        if let Some(command) = cause.downcast_ref::<FailedCommand>() {
            append(&mut logs.runtime, &command.output);
        } else if let Some(ContainerFault::Ended { log, .. }) =
            cause.downcast_ref::<ContainerFault>()
        {
            append(&mut logs.runtime, log);
        } else if let Some(rehearsed) = cause.downcast_ref::<NotServing>() {
            append(&mut logs.daemon, &rehearsed.log);
        }
    }
    logs
}

fn append(log: &mut String, lines: &str) {
    if !log.is_empty() && !lines.is_empty() {
        log.push('\n');
    }
    log.push_str(lines);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::interface::cause::in_context;

    #[test]
    fn a_probes_whole_log_is_found_behind_its_error_even_if_the_undo_has_failed() {
        let log = Vec::from_iter((0..30).map(|number| format!("line {number}"))).join("\n");
        let exit =
            shimwright_cri::Exit { code: 1, reason: "Error".to_owned(), message: String::new() };
        let fault = ContainerFault::Ended { exit, log: log.clone() };
        let failure = Error::Proof("a".to_owned(), in_context("in its Pod", fault));
        assert!(!failure.to_string().contains("line 0"), "{failure}");
        let error = Error::Restore { why: failure.into(), cause: Error::Cancelled.into() };
        assert_eq!(kept_by(first_failure(&error)).runtime, log);
    }
}
