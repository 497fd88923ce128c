//! A class that also runs the pods that name none.
//!
//! A pod of no class calls the OCI runtime that it started under for as long as it lives. So the
//! record keeps the paths of those programs, even after the class has stopped being the default, or
//! its install was undone.

use camino::Utf8PathBuf;
use shimwright_api::{Binary, Payload};

use super::contract::{Demand, Feature, NeededFact};
use super::loss::Loss;
use crate::boot_files::BootFile;
use crate::builder::{Context, PlanBuilder};
use crate::change::Change;
use crate::record::{Engine, Record};
use crate::refusal::Refusal;

pub(super) struct DefaultHandler;

impl Feature for DefaultHandler {
    fn plan(&self, cx: &Context<'_>, out: &mut PlanBuilder) -> Result<(), Refusal> {
        for change in cx.changes {
            let Some(payload) = change.payload() else { continue };
            if let Some(handler) = payload.default_handler()
                && matches!(out.engine, Some(Engine::Crio { .. }))
            {
                return Err(Refusal::Unsupported(format!(
                    "{} cannot be the default under CRI-O, which would hand it the running pods of the old default; set default_runtime in the node's image",
                    handler.name
                )));
            }
            if let Some(directory) = out.plan.next.directories.get_mut(change.name()) {
                let placement = cx.place(cx.record, change.name(), payload)?;
                // Programs that go can be forgotten, since the plan's checks wait until no pod
                // calls them.
                let staying = placement.binaries_with_left_out(payload);
                directory.default_programs.retain(|program| staying.contains(program));
                directory.default_programs.extend(placement.default_program(payload));
            }
        }
        Ok(())
    }

    fn needed_facts<'a>(&self, _record: &'a Record, _change: &'a Change) -> Vec<NeededFact<'a>> {
        Vec::new()
    }

    /// The default is a value in containerd's config, so the feature for the daemon's settings makes
    /// that demand.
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

    /// The feature for the daemon's settings finds the default again, and calls
    /// [`note_default_handler`].
    fn loss_with_record(&self) -> Option<Loss> {
        None
    }

    fn joins_a_withdrawal(&self) -> bool {
        true
    }
}

/// Notes in a salvaged `record` that the handler `name` is containerd's default.
pub(super) fn note_default_handler(record: &mut Record, name: &str) {
    for (runtime, payload) in &mut record.runtimes {
        for handler in payload.handlers.iter_mut().filter(|handler| handler.name == name) {
            handler.default = true;
            if let Binary::OciRuntime(program) = &handler.binary
                && let Some(directory) = record.directories.get_mut(runtime)
            {
                let program = Utf8PathBuf::from(program.path.as_str());
                if program.starts_with(&directory.path) {
                    directory.default_programs.insert(program);
                }
            }
        }
    }
}
