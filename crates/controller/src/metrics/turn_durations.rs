//! The histograms of the time that a node takes, one for each runtime.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use shimwright_api::Name;

use crate::metrics::turn_timer::ProvenTurn;

/// The buckets' upper bounds in seconds, from the switch of a small binary to a long drain.
const BUCKETS: [f64; 11] = [2.0, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1200.0, 3600.0];

/// Clones share their values.
#[derive(Debug, Clone)]
pub(super) struct TurnDurations {
    pub(super) histograms: Family<Vec<(&'static str, String)>, Histogram>,
    /// The runtimes that have a histogram, since a `Family` cannot list its members.
    runtimes: Arc<Mutex<BTreeSet<Name>>>,
}

impl Default for TurnDurations {
    fn default() -> Self {
        let new_histogram: fn() -> Histogram = || Histogram::new(BUCKETS);
        Self { histograms: Family::new_with_constructor(new_histogram), runtimes: Arc::default() }
    }
}

impl TurnDurations {
    /// Keeps a histogram for each of these runtimes, and for no other. A new one shows at zero
    /// before its first turn, which `rate` would otherwise miss.
    pub(super) fn set_runtimes(&self, present: BTreeSet<Name>) {
        let mut runtimes = self.runtimes.lock().unwrap_or_else(PoisonError::into_inner);
        for gone in runtimes.difference(&present) {
            self.histograms.remove(&labels(gone));
        }
        for new in present.difference(&runtimes) {
            drop(self.histograms.get_or_create(&labels(new)));
        }
        *runtimes = present;
    }

    /// Counts a turn, unless its runtime is gone.
    pub(super) fn observe(&self, turn: &ProvenTurn) {
        if let Some(histogram) = self.histograms.get(&labels(&turn.runtime)) {
            histogram.observe(turn.duration.as_secs_f64());
        }
    }
}

fn labels(runtime: &Name) -> Vec<(&'static str, String)> {
    vec![("runtime", runtime.to_string())]
}
