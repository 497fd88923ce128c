//! Which runtimes are owed a hook. A hook is no step, because it cannot be undone.

use crate::builder::{Context, Feature, PlanBuilder};
use crate::change::Change;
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
}
