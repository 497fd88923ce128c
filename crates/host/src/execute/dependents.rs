//! The systemd units that depend on the daemon's unit, such as the kubelet on EKS.

use std::collections::BTreeSet;

use shimwright_node_plan::record::{Manager, Service};

use crate::interface::error::Error;
use crate::sys::root::Root;
use crate::sys::systemd::client::Systemd;

/// The running units that systemd may stop along with the daemon, nearest first. Our own request
/// spares them, but systemd's restart of a daemon that has failed does not.
pub(crate) async fn running_dependents(
    service: &Service,
    root: &Root,
) -> Result<Vec<String>, Error> {
    let mut dependents = Vec::new();
    if service.manager != Manager::Systemd {
        return Ok(dependents);
    }
    let mut systemd = Systemd::connect(root).await?;
    let mut seen = BTreeSet::from([service.name.clone()]);
    let mut pending = vec![service.name.clone()];
    while let Some(unit) = pending.pop() {
        for dependent in systemd.units_that_stop_with(&unit).await? {
            if seen.insert(dependent.clone()) && systemd.is_up(&dependent).await? {
                dependents.push(dependent.clone());
                pending.push(dependent);
            }
        }
    }
    Ok(dependents)
}

/// Starts each of the dependents that no longer runs. All are tried, and the first failure is
/// returned.
pub(crate) async fn revive_dependents(service: &Service, root: &Root) -> Result<(), Error> {
    let mut outcome = Ok(());
    for unit in &service.dependents {
        let revived = async {
            let mut systemd = Systemd::connect(root).await?;
            if systemd.is_up(unit).await? {
                return Ok(());
            }
            tracing::info!(unit, "starting a unit that went down with the daemon");
            let job = systemd.start(unit).await?;
            match systemd.outcome_of(&job).await? {
                Some(result) => Err(Error::DependentDown { unit: unit.clone(), result }),
                None => Ok(()),
            }
        };
        outcome = outcome.and(revived.await);
    }
    outcome
}
