//! A runtime's handlers in the daemon's config, with its snapshotters and its log level.

use camino::Utf8PathBuf;
use shimwright_api::Payload;

use super::contract::{Demand, Feature, NeededFact};
use super::loss::Loss;
use crate::boot_files::BootFile;
use crate::builder::{Context, PlanBuilder};
use crate::change::Change;
use crate::engine::{containerd, crio};
use crate::record::{Engine, Record};
use crate::refusal::Refusal;

pub(super) struct Handlers;

impl Feature for Handlers {
    fn plan(&self, cx: &Context<'_>, out: &mut PlanBuilder) -> Result<(), Refusal> {
        let next = &mut out.plan.next;
        let mut edit = match &out.engine {
            None => return Ok(()),
            Some(Engine::Containerd { release, config, generator }) => {
                let source = containerd::Source {
                    release: *release,
                    path: config,
                    generator: generator.as_ref(),
                };
                containerd::edit(cx, source, &out.snapshotters, &out.config_values, next)?
            }
            Some(Engine::Crio { release, config, drop_ins }) => {
                crio::edit(cx, crio::Source { release: *release, main: config, drop_ins }, next)?
            }
        };
        let swaps = std::mem::take(&mut edit.swaps);
        out.plan.config = Some(edit);
        for swap in swaps {
            out.add_config(swap);
        }
        Ok(())
    }

    fn needed_facts<'a>(&self, _record: &'a Record, _change: &'a Change) -> Vec<NeededFact<'a>> {
        Vec::new()
    }

    /// The log level is no conflict, since the most verbose one wins.
    fn demands(&self, _payload: &Payload) -> Vec<Demand> {
        Vec::new()
    }

    fn watch(&self, _cx: &Context<'_>, planned: &PlanBuilder) -> Result<Vec<Utf8PathBuf>, Refusal> {
        Ok(planned.plan.config.as_ref().map(|config| config.sources.clone()).unwrap_or_default())
    }

    fn boot_files(&self) -> &'static [BootFile] {
        &[]
    }

    /// The host finds the handlers again in the daemon's config.
    fn loss_with_record(&self) -> Option<Loss> {
        None
    }

    fn joins_a_withdrawal(&self) -> bool {
        true
    }
}
