//! Shows `node-plan` the links and the live pods, among which it finds the OCI runtimes to try.

use shimwright_cri::CgroupDriver;
use shimwright_node_plan::launch::Launch;
use shimwright_node_plan::record::{Record, Swap};
use shimwright_node_plan::trial::{OwnFailure, Succession, SuccessionSearch};
use shimwright_node_plan::{Change, NodePlan};

use super::command_line::DaemonEnvironment;
use super::view::LinkView;
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::observe::handlers::loaded::Handlers;
use crate::observe::usage::workloads;
use crate::sys::socket::Socket;

/// A switch that is planned, and the node as it is before that.
pub(super) struct PlannedSwitch<'a> {
    pub(super) node: &'a Node,
    pub(super) socket: &'a Socket,
    pub(super) handlers: &'a Handlers,
    pub(super) environment: &'a DaemonEnvironment,
    pub(super) record: &'a Record,
    pub(super) changes: &'a [&'a Change],
    pub(super) plan: &'a NodePlan,
}

impl PlannedSwitch<'_> {
    /// The successions to try, with the pods that run now.
    pub(super) async fn successions(&self) -> Result<Vec<Succession>, Error> {
        let now = self.now();
        let runtime_of = |launch: &Launch, moved: &[Swap]| now.after(moved).runtime_of(launch);
        let machine = self.node.machine()?;
        let search = SuccessionSearch {
            record: self.record,
            changes: self.changes,
            plan: self.plan,
            machine: &machine,
            files: &self.node.root,
            launches: &self.handlers.launches,
            default_handler: &self.handlers.default,
            is_containerd: self.handlers.is_containerd(),
            has_systemd_cgroups: self.handlers.status.cgroup_driver == CgroupDriver::Systemd,
            runtime_of: &runtime_of,
        };
        let is_affected = search.affected_workloads();
        let workloads = workloads::find(&self.node.root, self.socket, is_affected).await?;
        Ok(search.successions(&workloads)?)
    }

    /// What follows if one of the new runtimes cannot even run a container of its own.
    pub(super) fn own_failure(&self, successions: &[Succession]) -> OwnFailure {
        let next = self.now().after(&self.plan.links);
        OwnFailure::of(self.record, self.plan, successions, |path| next.real(path))
    }

    /// The node's links before the switch.
    fn now(&self) -> LinkView<'_> {
        let search_path = self.environment.get("PATH").map_or("", String::as_str);
        LinkView::as_it_is(&self.node.root, search_path)
    }
}
