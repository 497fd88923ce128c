//! Gathers the facts that [`shimwright_node_plan::plan()`] needs.

use std::collections::{BTreeMap, BTreeSet};

use shimwright_api::{Name, Payload};
use shimwright_node_plan::facts::{Daemon, KernelModules, Machine};
use shimwright_node_plan::observer::{Observer, gather};
use shimwright_node_plan::record::{Engine, Record};
use shimwright_node_plan::variables::uses_cgroup_driver;
use shimwright_node_plan::{Change, NodePlan, has_systemd_cgroup_in_config, restart};

use crate::interface::error::Error;
use crate::node::context::Node;
use crate::sys::kernel::running::Kernel;
use crate::sys::kernel::sysctls::read_sysctls;

struct NodeObserver<'a>(&'a Node);

impl Observer for NodeObserver<'_> {
    type Error = Error;

    fn is_live(&self) -> bool {
        self.0.is_live()
    }

    fn machine(&self) -> Result<Machine, Error> {
        self.0.machine()
    }

    fn modules(&self) -> Result<Option<KernelModules>, Error> {
        Kernel::of(&self.0.root)?.map(|kernel| kernel.modules()).transpose()
    }

    fn sysctls(&self, names: BTreeSet<&str>) -> Result<Option<BTreeMap<String, String>>, Error> {
        read_sysctls(&self.0.root, names)
    }
}

/// Plans `changes` on the node as it is now. `daemon` and `engine` are `None` where the changes do
/// not concern the daemon's config.
pub(crate) fn observe_and_plan(
    node: &Node,
    record: &Record,
    daemon: Option<&Daemon>,
    engine: Option<&Engine>,
    changes: &[&Change],
) -> Result<NodePlan, Error> {
    let facts = gather(&NodeObserver(node), record, daemon, engine, changes)?;
    Ok(shimwright_node_plan::plan(record, &facts, &node.root, changes)?)
}

/// Asks the daemon what it has loaded, and has [`restart::is_needed`] decide.
pub(crate) async fn is_restart_needed(node: &Node, plan: &NodePlan) -> Result<bool, Error> {
    let Some(socket) = node.socket() else { return Ok(false) };
    if plan.config.is_none() {
        return Ok(false);
    }
    let status = socket.status(&node.root).await?;
    Ok(restart::is_needed(plan, |handler, binary| status.lists(handler, Some(binary.as_str()))))
}

/// Whether pods get the systemd cgroup driver.
pub(crate) async fn has_systemd_cgroup(
    node: &Node,
    engine: Option<&Engine>,
) -> Result<bool, Error> {
    if let Some(socket) = node.socket() {
        let driver = socket.status(&node.root).await?.cgroup_driver;
        return Ok(driver == shimwright_cri::CgroupDriver::Systemd);
    }
    match engine {
        Some(engine) => Ok(has_systemd_cgroup_in_config(engine, &node.root)?),
        None => Ok(false),
    }
}

/// Whether a note has changed the record, which must then be saved.
#[derive(Debug, PartialEq)]
pub(crate) enum Noted {
    Changed,
    Same,
}

/// Notes the node's cgroup driver in `record` if `payload` uses it, so that every placement has
/// the driver, also where the daemon cannot be asked.
pub(crate) async fn note_cgroup_driver(
    node: &Node,
    record: &mut Record,
    name: &Name,
    payload: &Payload,
    engine: Option<&Engine>,
) -> Result<Noted, Error> {
    if !uses_cgroup_driver(payload) {
        return Ok(Noted::Same);
    }
    let is_changed = if has_systemd_cgroup(node, engine).await? {
        record.systemd_cgroup.insert(name.clone())
    } else {
        record.systemd_cgroup.remove(name)
    };
    Ok(if is_changed { Noted::Changed } else { Noted::Same })
}
