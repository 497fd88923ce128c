//! One pass from the cached cluster to the next writes. Nothing here does I/O.

mod build_jobs;
mod builds;
mod events;
pub(crate) mod input;
mod jobs;
pub(crate) mod observations;
pub(crate) mod pass;
mod placement;
mod pod_text;
mod probes;
mod revisions;
mod secrets;
mod spec_history;
#[cfg(test)]
mod tests;
