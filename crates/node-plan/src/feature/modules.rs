//! A runtime's kernel modules.

use crate::builder::{Context, Feature, PlanBuilder};
use crate::change::Change;
use crate::module_order::{actions, module_change};
use crate::record::{Inventory, ModuleRole, StagedModules, Step};
use crate::refusal::Refusal;

pub(super) struct Modules;

impl Feature for Modules {
    fn plan(&self, cx: &Context<'_>, out: &mut PlanBuilder) -> Result<(), Refusal> {
        for change in cx.changes {
            let runtime = change.name();
            let next = &mut out.plan.next;
            let before = next.modules.remove(runtime);
            let after = staged_for(cx, change)?;
            let Some(kernel) = &cx.facts.modules else { continue };
            if before.is_none() && after.is_none() {
                continue;
            }
            let step = module_change(kernel, runtime, before.as_ref(), after.as_ref());
            for module in step.after.iter().filter(|module| module.role != ModuleRole::Dependency) {
                if let Some(other) = next.owner_of_module(&module.name, runtime) {
                    let why = format!("belongs to the runtime {other}");
                    return Err(Refusal::ModuleTaken { module: module.name.clone(), why });
                }
            }
            if let Some(StagedModules { image, .. }) = after {
                let loaded = StagedModules {
                    kernel: kernel.release.clone(),
                    image,
                    modules: step.after.clone(),
                };
                next.modules.insert(runtime.clone(), loaded);
            }
            if !actions(kernel, &step, &step.after)?.is_empty() {
                out.plan.steps.push(Step::Modules(step));
            }
        }
        Ok(())
    }
}

/// The modules that staging has found in the new revision.
fn staged_for(cx: &Context<'_>, change: &Change) -> Result<Option<StagedModules>, Refusal> {
    let Change::Install(name, payload) = change else { return Ok(None) };
    if payload.kernel_modules.is_empty() {
        return Ok(None);
    }
    let directory = cx.place(cx.record, name, payload)?.own_directory();
    Ok(Inventory::load(cx.files, &directory).and_then(|inventory| inventory.origin.modules))
}
