//! How the installer's account of an attempt words each operation.

use crate::record::{ServiceAction, Step, Swap};
use crate::sequence::Operation;

/// A line for an operation that begins, unless it is only bookkeeping. No line holds a file's text.
pub fn describe_operation(operation: Operation<'_>) -> Option<String> {
    match operation {
        Operation::Apply(step) => Some(describe_step(step)),
        Operation::Revert(step) => Some(format!("undoing: {}", describe_step(step))),
        Operation::OpenJournal
        | Operation::ReloadUnits(_)
        | Operation::Prove
        | Operation::ClearProbes
        | Operation::ReviveDependents(_)
        | Operation::CheckDaemonBinary(_)
        | Operation::CloseJournal => None,
    }
}

fn describe_step(step: &Step) -> String {
    match step {
        Step::Swap(Swap::Link { path, after: Some(target), .. }) => {
            format!("linking {path} to {target}")
        }
        Step::Swap(Swap::MoveAside { path, to }) => format!("renaming {path} to {to}"),
        Step::Swap(
            Swap::File { path, after: None, .. }
            | Swap::HostFile { path, after: None, .. }
            | Swap::Link { path, after: None, .. },
        ) => format!("deleting {path}"),
        Step::Swap(Swap::File { path, .. } | Swap::HostFile { path, .. }) => {
            format!("writing {path}")
        }
        Step::Modules(_) => "changing the runtime's kernel modules".to_owned(),
        Step::NodeModules(_) => "changing the node's own kernel modules".to_owned(),
        Step::Sysctl(change) => format!("setting the sysctl {} to {}", change.name, change.after),
        Step::Service(change) => match change.action {
            ServiceAction::Stop | ServiceAction::StopLast => format!("stopping {}", change.service),
            ServiceAction::Start | ServiceAction::Revive => format!("starting {}", change.service),
        },
        Step::RestartDaemon(service) => format!("restarting {}", service.name),
    }
}
