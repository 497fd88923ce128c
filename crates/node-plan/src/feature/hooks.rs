//! Notes in the record which runtimes still have a hook to run. A hook is not a step, because it
//! cannot be undone.

use camino::Utf8PathBuf;
use shimwright_api::Payload;

use super::contract::{Demand, Feature, NeededFact};
use super::loss::Loss;
use crate::boot_files::BootFile;
use crate::builder::{Context, PlanBuilder};
use crate::change::Change;
use crate::record::Record;
use crate::refusal::Refusal;

pub(super) struct Hooks;

impl Feature for Hooks {
    fn plan(&self, cx: &Context<'_>, out: &mut PlanBuilder) -> Result<(), Refusal> {
        let next = &mut out.plan.next;
        for change in cx.changes {
            let name = change.name();
            if let Change::Install(..) = change {
                next.leftovers.remove(name);
            } else if let Some(old) = cx.record.runtimes.get(name)
                && old.hooks.post_uninstall.is_some()
                // A `preInstall` that never ran has left nothing to clean up.
                && !cx.record.unhooked.contains(name)
            {
                next.leftovers.insert(name.clone(), old.clone());
            } else {
                next.unhooked.remove(name);
            }
        }
        Ok(())
    }

    fn needed_facts<'a>(&self, _record: &'a Record, _change: &'a Change) -> Vec<NeededFact<'a>> {
        Vec::new()
    }

    fn demands(&self, _payload: &Payload) -> Vec<Demand> {
        Vec::new()
    }

    fn watch(
        &self,
        _cx: &Context<'_>,
        _planned: &PlanBuilder,
    ) -> Result<Vec<Utf8PathBuf>, Refusal> {
        Ok(Vec::new())
    }

    fn boot_files(&self) -> &'static [BootFile] {
        &[]
    }

    /// A salvaged payload has no hooks, so its removal runs none.
    fn loss_with_record(&self) -> Option<Loss> {
        None
    }

    fn joins_a_withdrawal(&self) -> bool {
        true
    }
}
