//! What each feature reads, and what it adds its steps to.

use std::collections::BTreeMap;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Handler, Name, Payload};
use shimwright_containerd_config as containerd;

use crate::change::Change;
use crate::facts::Facts;
use crate::files::{self, NodeFiles};
use crate::node_plan::NodePlan;
use crate::placement::Placement;
use crate::program::Program;
use crate::record::{DraftPlace, Engine, Record, Step, Swap};
use crate::refusal::Refusal;

/// The inputs of [`crate::plan`].
pub(crate) struct Context<'a> {
    pub(crate) record: &'a Record,
    pub(crate) facts: &'a Facts,
    pub(crate) files: &'a dyn NodeFiles,
    pub(crate) changes: &'a [&'a Change],
}

/// The plan so far, and the decisions that one feature hands on to a later one.
pub(crate) struct PlanBuilder {
    pub(crate) plan: NodePlan,
    /// The daemon as it will be after the change, which may supply another containerd.
    pub(crate) engine: Option<Engine>,
    /// The values that containerd's config is to have.
    pub(crate) config_values: Vec<containerd::ConfigValue>,
    /// The snapshotters that containerd's config is to name.
    pub(crate) snapshotters: Vec<containerd::Snapshotter>,
    /// What serves each of those snapshotters, by its name.
    pub(crate) proxies: BTreeMap<Name, Proxy>,
    /// The files of units and the links to them, which the daemon's rehearsal must see too.
    pub(crate) units: Vec<Utf8PathBuf>,
}

/// A snapshotter's program and socket, with `$(systemdCgroup)` as containerd's config has it.
pub(crate) struct Proxy {
    pub(crate) program: Program,
    pub(crate) socket: Utf8PathBuf,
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

    /// Calls `describe` for each handler in `record`, and collects the results. `systemd_cgroup` is
    /// the value that `$(systemdCgroup)` expands to.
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

    /// The swap that replaces a file's whole text with `after`. With `None`, the swap deletes the
    /// file.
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

    /// Adds a step that changes a setting of the node itself, unless the node is that way already.
    pub(crate) fn add_setting(&mut self, step: Step) {
        if step.as_swap().is_none_or(Swap::changes_anything) {
            self.plan.changes_settings = true;
            self.plan.steps.push(step);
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
