//! The questions that each kind of change must answer.

use camino::Utf8PathBuf;
use shimwright_api::Payload;

use super::loss::Loss;
use crate::boot_files::BootFile;
use crate::builder::{Context, PlanBuilder};
use crate::change::Change;
use crate::record::{DraftPlace, Record, Step, salvaged};
use crate::refusal::Refusal;

/// One kind of change to a node.
///
/// No method has a default, so a new feature does not compile until it has answered each of them.
pub(crate) trait Feature {
    /// Adds the steps that take the node from `cx.record` to the runtimes of `out.plan.next`. What
    /// a later removal must know, such as the node's own value, goes in that next record.
    fn plan(&self, cx: &Context<'_>, out: &mut PlanBuilder) -> Result<(), Refusal>;

    /// The facts of the running kernel that the plan for `change` reads. The host observes only
    /// those that some feature asks for.
    fn needed_facts<'a>(&self, record: &'a Record, change: &'a Change) -> Vec<NeededFact<'a>>;

    /// The values that `payload` wants for things that a node has only one of. Two runtimes that
    /// want different values are in conflict.
    fn demands(&self, payload: &Payload) -> Vec<Demand>;

    /// The paths at which a change may mean drift, for inotify to watch. `planned` already has this
    /// feature's steps. Boot files need not be listed, since [`write_boot_files`] watches them.
    fn watch(&self, cx: &Context<'_>, planned: &PlanBuilder) -> Result<Vec<Utf8PathBuf>, Refusal>;

    /// The files from which the node applies the change again at boot. [`write_boot_files`] writes
    /// these, and a node that has lost its record is searched for them.
    fn boot_files(&self) -> &'static [BootFile];

    /// What a lost record means for this kind of change. `None` if there is nothing to warn of.
    fn loss_with_record(&self) -> Option<Loss>;

    /// Whether the feature is planned for a withdrawal: the change that only gives the node its own
    /// default handler and snapshotter back. A feature stays out if it could overwrite an edit that
    /// the removal would keep, or start a service that is broken.
    fn joins_a_withdrawal(&self) -> bool;
}

/// A fact of the running kernel, which the host observes only on request.
pub(crate) enum NeededFact<'a> {
    /// The modules that are loaded.
    Modules,
    /// The value of the sysctl with this name.
    Sysctl(&'a str),
}

/// The value that a runtime wants one thing to have.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Demand {
    /// The thing, as a message names it: `the sysctl vm.swappiness`. Demands are matched by this
    /// text, so each thing must have only one spelling.
    pub(crate) subject: String,
    /// The value is only compared and never shown, since it may be long or secret.
    pub(crate) value: String,
}

/// Plans the feature's boot files for the runtime of `change`. A file with no lines is removed.
///
/// It takes the feature and not a file, so that no file is written that [`Feature::boot_files`]
/// leaves out.
pub(super) fn write_boot_files(
    feature: &dyn Feature,
    cx: &Context<'_>,
    out: &mut PlanBuilder,
    change: &Change,
) -> Result<(), Refusal> {
    // A salvaged payload does not say what the files hold, so they stay as they are.
    if change.payload().is_some_and(salvaged::is_salvaged) {
        return Ok(());
    }
    for file in feature.boot_files() {
        let path = file.path(change.name());
        let lines = change.payload().map(file.lines).unwrap_or_default();
        let mut text = None;
        if !lines.is_empty() {
            out.plan.watch.push(path.clone());
            text = Some(format!("# Written by Shimwright.\n{}\n", lines.join("\n")));
        }
        out.add_setting(Step::Swap(cx.own_file(&path, text, DraftPlace::Beside)?));
    }
    Ok(())
}
