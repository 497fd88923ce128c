//! Serves the runtimes' extended resources to the kubelet.

use std::collections::BTreeMap;

use shimwright_api::{Name, ResourceName, Revision, RuntimeRevision};
use shimwright_device_plugin::Plugin;
use shimwright_node_plan::Change;
use shimwright_node_plan::blocker::Blocker;

use crate::host::Host;
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::stage::offer::offer_of;
use crate::store::record::read_record;
use crate::sys::root::failed;
use crate::transaction::prepare::stage_before_withdrawal;

/// Where device plugins put their sockets. The kubelet's `--root-dir` does not move this folder.
const PLUGINS: &str = "/var/lib/kubelet/device-plugins";

/// The device plugins of a node's runtimes. They are served until this is dropped.
#[derive(Debug, Default)]
pub struct DevicePlugins(BTreeMap<Name, RuntimeOffer>);

/// What the kubelet is told of one runtime.
#[derive(Debug)]
struct RuntimeOffer {
    /// `None` for a runtime that has no resource.
    served: Option<ServedResource>,
    /// The revision that is on offer. `None` once the offer is withdrawn.
    revision: Option<Revision>,
}

/// An extended resource, and the running plugin that serves it.
#[derive(Debug)]
struct ServedResource {
    resource: ResourceName,
    plugin: Plugin,
}

impl DevicePlugins {
    /// Offers the resources of these runtimes as they are installed, and withdraws all others. A
    /// failure is logged, and the next call tries again. Call it inside a Tokio runtime.
    pub fn offer(&mut self, host: &Host, runtimes: &[RuntimeRevision]) {
        let known = Vec::from_iter(self.0.keys().cloned());
        for name in &known {
            if !runtimes.iter().any(|wanted| wanted.name == *name) {
                self.withdraw(name);
            }
        }
        for RuntimeRevision { name, revision } in runtimes {
            let offered = self.0.get(name).and_then(|known| known.revision.as_ref());
            if offered != Some(revision)
                && let Err(error) = self.serve(&host.node, name, revision)
            {
                tracing::error!(runtime = name.as_str(), %error, "cannot offer its resource");
            }
        }
    }

    fn serve(&mut self, node: &Node, name: &Name, revision: &Revision) -> Result<(), Error> {
        let record = read_record(node)?;
        let Some(payload) = record.runtimes.get(name) else { return Ok(()) };
        let earlier = self.0.remove(name).and_then(|known| known.served);
        let mut served = None;
        if let Some(wanted) = &payload.device_plugin {
            let offer = offer_of(node, &node.place(&record, name, payload)?, wanted)?;
            let folder = node.root.local(PLUGINS.into()).map_err(failed("open", PLUGINS.into()))?;
            // If another runtime had this resource before, its plugin must let go of the socket.
            self.0.retain(|_, other| {
                other.served.as_ref().is_none_or(|theirs| theirs.resource != wanted.resource)
            });
            let reusable = earlier.filter(|earlier| earlier.resource == wanted.resource);
            let current = reusable.unwrap_or_else(|| ServedResource {
                resource: wanted.resource.clone(),
                plugin: Plugin::start(&folder, wanted.resource.as_str()),
            });
            served.insert(current).plugin.offer(offer);
        }
        self.0.insert(name.clone(), RuntimeOffer { served, revision: Some(revision.clone()) });
        Ok(())
    }

    /// Withdraws a resource that no pod may hold during `change`, once the new files have been
    /// fetched. If the change would cut off pods that hold none of it, the resource stays on offer,
    /// and those pods are given.
    ///
    /// # Errors
    ///
    /// As for [`Host::fetch`], or if the pods cannot be examined. Nothing is withdrawn then.
    pub async fn make_way(
        &mut self,
        host: &Host,
        change: &Change,
    ) -> Result<Option<Blocker>, Error> {
        if !host.needs_resource_withdrawn(change) {
            return Ok(None);
        }
        let wanted = change.clone();
        let blocker = host
            .transact("fetch", async move |transaction| {
                stage_before_withdrawal(transaction, &wanted).await
            })
            .await?;
        if blocker.is_none() {
            self.withdraw(change.name());
        }
        Ok(blocker)
    }

    /// Stops new pods from getting a runtime's resource, until it is offered again.
    pub fn withdraw(&mut self, name: &Name) {
        let Some(known) = self.0.get_mut(name) else { return };
        known.revision = None;
        if let Some(served) = &known.served {
            served.plugin.withdraw();
        }
    }

    /// Stops serving each runtime for which `keeps` is false.
    pub fn retain(&mut self, keeps: impl Fn(&Name) -> bool) {
        self.0.retain(|name, _| keeps(name));
    }
}
