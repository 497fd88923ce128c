//! Starts and stops a runtime's services and snapshotters. In a root at rest, they start at its next boot.

use std::time::{Duration, SystemTime};

use shimwright_node_plan::record::{Record, ServiceAction, ServiceChange};
use shimwright_node_plan::services::is_up;
use tokio::time::sleep;

use super::reload::{Reload, reload_for_service};
use crate::check::in_use::pods_on_snapshotter;
use crate::interface::error::{Error, ServiceProblem};
use crate::node::context::Node;
use crate::store::owed_reload::is_reload_owed;
use crate::sys::systemd::client::Systemd;
use crate::sys::unit_log::log_of;

/// How long a service must keep its first process. systemd calls a simple service started before it
/// has even run the program.
const STAYS_UP: Duration = Duration::from_secs(1);

pub(super) async fn change_service(node: &Node, change: &ServiceChange) -> Result<(), Error> {
    match change.action {
        ServiceAction::Stop | ServiceAction::StopLast => stop(node, change).await,
        ServiceAction::Start => start(node, change).await,
        ServiceAction::Revive => revive(node, change).await,
    }
}

pub(super) async fn undo_service(node: &Node, change: &ServiceChange) -> Result<(), Error> {
    match change.action {
        ServiceAction::Start => stop(node, change).await,
        ServiceAction::Revive => Ok(()),
        ServiceAction::Stop | ServiceAction::StopLast => {
            let Err(error) = start(node, change).await else { return Ok(()) };
            tracing::warn!(%error, "cannot put a service back");
            // A service that was down before the change need not come up.
            if change.was_up { Err(error) } else { Ok(()) }
        }
    }
}

/// Starts a service that is down. A snapshotter that has lost its socket still runs, and only a
/// restart brings the socket back. It may still serve its pods' files, so it is restarted only if
/// it has no pods.
async fn revive(node: &Node, change: &ServiceChange) -> Result<(), Error> {
    start(node, change).await?;
    let service = &change.service;
    let (Some(name), Some(socket)) = (service.as_snapshotter(), node.socket()) else {
        return Ok(());
    };
    if is_up(&node.root, &Record::load(&node.root)?, service) {
        return Ok(());
    }
    let pods = Vec::from_iter(pods_on_snapshotter(&node.root, socket, name).await?);
    if !pods.is_empty() {
        let problem = ServiceProblem::LostItsSocket { pods };
        let log = log_of(&node.root, &service.unit(), SystemTime::UNIX_EPOCH).await;
        return Err(Error::Service { service: service.clone(), problem, log });
    }
    stop(node, change).await?;
    start(node, change).await
}

/// Starts a service, and checks that it stays up. One that is up already is left as it is, so a
/// one-shot that has run does not run again.
async fn start(node: &Node, change: &ServiceChange) -> Result<(), Error> {
    if !Systemd::is_running(&node.root) {
        return Ok(());
    }
    let unit = change.service.unit();
    let mut systemd = Systemd::connect(&node.root).await?;
    // systemd may have been reloaded while the file that an undo has brought back was away, or had
    // another text.
    if (is_reload_owed(&node.root, &change.service)? || systemd.is_missing(&unit).await?)
        && let Reload::PutOff(pods) = reload_for_service(node, &change.service).await?
    {
        if systemd.is_up(&unit).await? {
            return Ok(());
        }
        return Err(Error::AwaitsReload { service: change.service.clone(), pods });
    }
    tracing::info!(service = unit, "starting");
    let began = SystemTime::now();
    let job = systemd.start(&unit).await?;
    // An undo at boot must not wait for the job, since that job waits for the very unit that runs
    // the undo.
    if !node.is_live() {
        return Ok(());
    }
    let problem = match systemd.outcome_within(&job, patience(change)).await? {
        Some(result) => ServiceProblem::DidNotStart { result },
        None if change.is_oneshot => return Ok(()),
        None => {
            let first = systemd.service(&unit).await?.main_pid;
            sleep(STAYS_UP).await;
            if first != 0 && systemd.service(&unit).await?.main_pid == first {
                return Ok(());
            }
            ServiceProblem::EndedAtOnce
        }
    };
    let log = log_of(&node.root, &unit, began).await;
    Err(Error::Service { service: change.service.clone(), problem, log })
}

async fn stop(node: &Node, change: &ServiceChange) -> Result<(), Error> {
    if !Systemd::is_running(&node.root) {
        return Ok(());
    }
    let unit = change.service.unit();
    tracing::info!(service = unit, "stopping");
    Systemd::connect(&node.root).await?.stop_within(&unit, patience(change)).await
}

fn patience(change: &ServiceChange) -> Duration {
    Duration::from_secs(change.patience_seconds)
}
