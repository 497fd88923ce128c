//! What each feature reads, and what it adds its steps to.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Handler, Name, Payload};
use shimwright_containerd_config as containerd;

use crate::change::Change;
use crate::facts::Facts;
use crate::files::{self, NodeFiles};
use crate::node_plan::NodePlan;
use crate::placement::Placement;
use crate::record::{DraftPlace, Engine, Record, Step, Swap};
use crate::refusal::Refusal;

/// The inputs of [`crate::plan`].
pub(crate) struct Context<'a> {
    pub(crate) record: &'a Record,
    pub(crate) facts: &'a Facts,
    pub(crate) files: &'a dyn NodeFiles,
    pub(crate) changes: &'a [&'a Change],
}

/// A plan in the making, and what one feature hands to a later one.
pub(crate) struct PlanBuilder {
    pub(crate) plan: NodePlan,
    /// The daemon as it will be after the change, which may supply another containerd.
    pub(crate) engine: Option<Engine>,
    /// The snapshotters that containerd's config is to name.
    pub(crate) snapshotters: Vec<containerd::Snapshotter>,
    /// The files of units and the links to them, which the daemon's rehearsal must see too.
    pub(crate) units: Vec<Utf8PathBuf>,
}

impl Context<'_> {
    pub(crate) fn place(
        &self,
        record: &Record,
        name: &Name,
        payload: &Payload,
    ) -> Result<Placement, Refusal> {
        Placement::new(&self.facts.machine, self.files, record, name, payload)
    }

    /// What `describe` makes of each handler of `record`, with `$(systemdCgroup)` as given.
    pub(crate) fn handlers<T>(
        &self,
        record: &Record,
        systemd_cgroup: bool,
        describe: impl Fn(&Placement, &Handler) -> Option<T>,
    ) -> Result<Vec<T>, Refusal> {
        let mut described = Vec::new();
        for (name, payload) in &record.runtimes {
            let mut placement = self.place(record, name, payload)?;
            placement.variables.systemd_cgroup = systemd_cgroup;
            let handlers = payload.handlers.iter();
            described.extend(handlers.filter_map(|handler| describe(&placement, handler)));
        }
        Ok(described)
    }

    /// The swap that gives a file that is all ours the text `after`.
    pub(crate) fn own_file(
        &self,
        path: &Utf8Path,
        after: Option<String>,
        draft: DraftPlace,
    ) -> Result<Swap, Refusal> {
        Ok(Swap::File {
            path: path.to_owned(),
            before: files::text(self.files, path)?,
            after,
            draft,
        })
    }
}

impl PlanBuilder {
    /// Adds a swap, unless the node is that way already.
    pub(crate) fn add_swap(&mut self, swap: Swap) {
        if swap.changes_anything() {
            self.plan.steps.push(Step::Swap(swap));
        }
    }

    /// Adds a swap that changes which programs pods run.
    pub(crate) fn add_link(&mut self, swap: Swap) {
        if swap.changes_anything() {
            self.plan.links.push(swap.clone());
        }
        self.add_swap(swap);
    }

    /// Adds a swap that the daemon loads when it starts.
    pub(crate) fn add_config(&mut self, swap: Swap) {
        if swap.changes_anything() {
            self.plan.config.get_or_insert_default().swaps.push(swap.clone());
        }
        self.add_swap(swap);
    }
}

/// One kind of change to a node.
pub(crate) trait Feature {
    /// Adds the steps that take the node from `cx.record` to the runtimes of `out.plan.next`, and
    /// notes in that next record what is ours.
    fn plan(&self, cx: &Context<'_>, out: &mut PlanBuilder) -> Result<(), Refusal>;
}
