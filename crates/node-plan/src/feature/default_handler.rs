//! A class that also runs the pods that name none.
//!
//! Such a pod calls the OCI runtime that it started under for as long as it lives. So the record keeps
//! the paths of those programs, also after the class has stepped aside or its install was undone.

use crate::builder::{Context, Feature, PlanBuilder};
use crate::record::Engine;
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
                // The plan's checks see to it that no pod calls any of the others.
                let staying = placement.binaries_with_left_out(payload);
                directory.default_programs.retain(|program| staying.contains(program));
                directory.default_programs.extend(placement.default_program(payload));
            }
        }
        Ok(())
    }
}
