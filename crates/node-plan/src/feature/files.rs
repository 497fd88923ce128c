//! A runtime's own files. Staging has put each revision in a folder, so one link makes it live.

use camino::Utf8PathBuf;
use shimwright_api::Payload;

use super::contract::{Demand, Feature, NeededFact};
use super::loss::Loss;
use crate::boot_files::BootFile;
use crate::builder::{Context, PlanBuilder};
use crate::change::Change;
use crate::needs::files_of;
use crate::paths::CURRENT;
use crate::record::{Record, Swap};
use crate::refusal::Refusal;
use crate::way_back::note_replaced;

pub(super) struct Files;

impl Feature for Files {
    fn plan(&self, cx: &Context<'_>, out: &mut PlanBuilder) -> Result<(), Refusal> {
        for change in cx.changes {
            let name = change.name();
            let old = cx.record.runtimes.get(name).and_then(files_of);
            let new = change.payload().and_then(files_of);
            if let Some(directory) = out.plan.next.directories.get_mut(name) {
                // Which pods run from the old revision is found out after the switch.
                directory.retired.extend(old.map(|revision| (revision, None)));
                directory.retired.retain(|revision, _| Some(revision) != new.as_ref());
            }
            // A revision that still waits for its proof is no way back.
            if change.payload().is_none() || !cx.record.unproven.contains_key(name) {
                note_replaced(&mut out.plan.next, name, cx.record.runtimes.get(name));
            }
            if let Some(payload) = change.payload()
                && let Some(revision) = new
            {
                let path = cx.place(cx.record, name, payload)?.directory.join(CURRENT);
                let before = cx.files.link_target(&path);
                out.add_link(Swap::Link { path, before, after: Some(revision.as_str().into()) });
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

    /// The host watches a revision's files itself, as it compares them with their inventory.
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

    /// The host finds a runtime's revisions again under the install root.
    fn loss_with_record(&self) -> Option<Loss> {
        None
    }

    fn joins_a_withdrawal(&self) -> bool {
        true
    }
}
