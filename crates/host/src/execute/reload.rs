//! Reloads systemd, only where [`is_reload_needed`] says that it must be, and as far as possible only
//! while no container would lose a GPU by that.

use shimwright_node_plan::blocker::{Blocker, listed};
use shimwright_node_plan::preflight::reload::{may_put_off, serves_every_pod, stopped_services};
use shimwright_node_plan::record::{Journal, Record, ServiceId};
use shimwright_node_plan::sequence::Direction;

use crate::check::reload::{is_reload_needed, pods_at_risk};
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::store::owed_reload::{forget_owed_reload, owe_reload};
use crate::sys::root::Root;
use crate::sys::systemd::client::Systemd;

/// Stands for the pods in a message, if they could not be looked for.
const UNKNOWN_PODS: &str = "containers that could not be examined";

/// What has come of a reload that could not wait for pods.
pub(super) enum Reload {
    /// systemd has the units as their files are, and no pod has noticed.
    Harmless,
    /// The reload is owed, since these pods would have lost their GPUs.
    PutOff(Vec<String>),
    /// The node could have started no pod without the reload, and these have lost their GPUs.
    TookGpus(Vec<String>),
}

/// Which units systemd has, as an undo begins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LoadedUnits {
    /// Those from before the change, which has not reloaded it.
    Old,
    MaybeNew,
}

/// Fails with [`Error::Blocked`] if a container that a reload would harm has started since the checks
/// before the switch. Offline it never fails, since a rescue must get through.
pub(super) async fn ensure_reload_is_harmless(node: &Node) -> Result<(), Error> {
    if node.is_live()
        && let Some(blocker) = Blocker::of_reload(pods_at_risk(node).await?)
    {
        return Err(Error::Blocked(blocker));
    }
    Ok(())
}

/// Has systemd see the units as an undo has left them. An undo at boot needs this too, because
/// systemd has read its units by then.
pub(super) async fn reload_for_undo(
    node: &Node,
    journal: &Journal,
    loaded: LoadedUnits,
) -> Result<Reload, Error> {
    let root = &node.root;
    let steps = &journal.steps;
    if !is_reload_needed(root, steps, Direction::Back).await? {
        return Ok(Reload::Harmless);
    }
    let pods = pods_maybe_at_risk(node).await;
    if !pods.is_empty() && loaded == LoadedUnits::Old {
        return Ok(Reload::Harmless);
    }
    let may_wait = |record: &Record| may_put_off(steps, record, root);
    reload_or_put_off(root, pods, &stopped_services(steps), may_wait).await
}

/// Has systemd see the unit of a service that is to start.
pub(super) async fn reload_for_service(node: &Node, service: &ServiceId) -> Result<Reload, Error> {
    let root = &node.root;
    let may_wait = |record: &Record| !serves_every_pod(service, record, root);
    reload_or_put_off(root, pods_maybe_at_risk(node).await, &[service], may_wait).await
}

pub(super) async fn reload_systemd(root: &Root) -> Result<(), Error> {
    tracing::info!("reloading systemd");
    Systemd::connect(root).await?.reload().await?;
    forget_owed_reload(root)
}

/// Reloads, unless `pods` are at risk and `services` may wait for them.
async fn reload_or_put_off(
    root: &Root,
    pods: Vec<String>,
    services: &[&ServiceId],
    may_wait: impl FnOnce(&Record) -> bool,
) -> Result<Reload, Error> {
    if pods.is_empty() {
        reload_systemd(root).await?;
        return Ok(Reload::Harmless);
    }
    if Record::load(root).is_ok_and(|record| may_wait(&record)) {
        tracing::warn!(
            pods = listed(&pods),
            "putting off a reload of systemd that would take GPUs"
        );
        for service in services {
            owe_reload(root, service)?;
        }
        return Ok(Reload::PutOff(pods));
    }
    tracing::error!("{}", describe_loss(&pods));
    reload_systemd(root).await?;
    Ok(Reload::TookGpus(pods))
}

/// What is said of a [`Reload::TookGpus`].
pub(super) fn describe_loss(pods: &[String]) -> String {
    format!(
        "the container runtime needs a reload of systemd to come back, which takes the GPUs from {}; replace those pods",
        listed(pods)
    )
}

async fn pods_maybe_at_risk(node: &Node) -> Vec<String> {
    pods_at_risk(node).await.unwrap_or_else(|error| {
        tracing::warn!(%error, "cannot tell which containers have GPUs");
        vec![UNKNOWN_PODS.to_owned()]
    })
}
