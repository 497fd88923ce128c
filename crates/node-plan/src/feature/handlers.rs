//! A runtime's handlers in the daemon's config, with its snapshotters and its log level.

use crate::builder::{Context, Feature, PlanBuilder};
use crate::engine::{containerd, crio};
use crate::record::Engine;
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
}
