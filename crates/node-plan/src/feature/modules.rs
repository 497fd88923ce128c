//! A runtime's kernel modules.

use camino::Utf8PathBuf;
use shimwright_api::Payload;

use super::contract::{Demand, Feature, NeededFact};
use super::loss::Loss;
use crate::boot_files::BootFile;
use crate::builder::{Context, PlanBuilder};
use crate::change::Change;
use crate::modules::order::{actions, module_change};
use crate::record::{Inventory, ModuleRole, Record, StagedModules, Step};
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

    fn needed_facts<'a>(&self, record: &'a Record, change: &'a Change) -> Vec<NeededFact<'a>> {
        let brings_modules = change.payload().is_some_and(|new| !new.kernel_modules.is_empty());
        // Only the record says whether any modules of the installed payload were for this node.
        let has_modules = record.modules.contains_key(change.name());
        if brings_modules || has_modules { vec![NeededFact::Modules] } else { Vec::new() }
    }

    /// The feature for the node's own modules makes these demands too, since both kinds of module
    /// share one set of names.
    fn demands(&self, _payload: &Payload) -> Vec<Demand> {
        Vec::new()
    }

    /// The kernel sends no event when a module goes, so the host's periodic look finds that drift.
    fn watch(
        &self,
        _cx: &Context<'_>,
        _planned: &PlanBuilder,
    ) -> Result<Vec<Utf8PathBuf>, Refusal> {
        Ok(Vec::new())
    }

    /// A boot service of the host's loads these modules, going by the record.
    fn boot_files(&self) -> &'static [BootFile] {
        &[]
    }

    /// The host finds the modules again in their revision's inventory.
    fn loss_with_record(&self) -> Option<Loss> {
        None
    }

    fn joins_a_withdrawal(&self) -> bool {
        true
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
