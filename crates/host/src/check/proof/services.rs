//! Proves that a runtime's services and snapshotters are still up, and that its own checks pass.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use shimwright_api::{Name, Payload};
use shimwright_node_plan::placement::Placement;
use shimwright_node_plan::proof::Depth;
use shimwright_node_plan::record::Record;
use shimwright_node_plan::services::{installed, is_up};

use crate::interface::error::{Error, ServiceProblem};
use crate::node::context::Node;
use crate::sys::on_node::run_on_node;
use crate::sys::unit_log::log_of;

/// Fails unless each of the runtime's services is up. One that has started may since have gone down
/// with the daemon's restart.
pub(super) async fn prove_services(
    node: &Node,
    record: &Record,
    runtime: &Name,
    payload: &Payload,
) -> Result<(), Error> {
    for service in installed(record, runtime, payload) {
        if !is_up(&node.root, record, &service) {
            let log = log_of(&node.root, &service.unit(), UNIX_EPOCH).await;
            return Err(Error::Service { service, problem: ServiceProblem::Down, log });
        }
    }
    Ok(())
}

/// Runs the payload's `checks` on the node, if a proof of this `depth` has them.
pub(super) async fn run_checks(
    node: &Node,
    placement: &Placement,
    payload: &Payload,
    depth: Depth,
) -> Result<(), Error> {
    if !depth.runs_checks() {
        return Ok(());
    }
    for (index, check) in payload.checks.iter().enumerate() {
        let program = placement.program(&check.command, &BTreeMap::new());
        tracing::info!(program = program.path.as_str(), "running a check");
        if let Err(failure) = run_on_node(&program, &node.root, &[], check.timeout()).await {
            let command = format!("{} (checks[{index}])", program.path);
            return Err(Error::Check(failure.of_command(command).into()));
        }
    }
    Ok(())
}
