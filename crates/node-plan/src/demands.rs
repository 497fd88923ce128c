//! What runtimes want of the things that a node has only one of, such as a sysctl.
//!
//! Two runtimes may want the same value, but different values are a conflict. The operator and the
//! node both find conflicts with this module, so they agree.

use shimwright_api::Payload;

use crate::feature::FEATURES;
pub use crate::feature::contract::Demand;
use crate::record::Record;
use crate::refusal::Refusal;

/// All that a payload demands.
pub fn of(payload: &Payload) -> Vec<Demand> {
    FEATURES.iter().flat_map(|feature| feature.demands(payload)).collect()
}

/// The first thing that two runtimes want at two values.
pub fn first_clash<'a>(ours: &'a [Demand], theirs: &[Demand]) -> Option<&'a str> {
    let is_opposed = |our: &&Demand| {
        theirs.iter().any(|their| their.subject == our.subject && their.value != our.value)
    };
    ours.iter().find(is_opposed).map(|demand| demand.subject.as_str())
}

pub(crate) fn ensure_no_clash(record: &Record) -> Result<(), Refusal> {
    let all = Vec::from_iter(record.runtimes.iter().map(|(name, payload)| (name, of(payload))));
    for (index, (one, ours)) in all.iter().enumerate() {
        for (other, theirs) in &all[index + 1..] {
            if let Some(subject) = first_clash(ours, theirs) {
                let runtimes = [(*one).clone(), (*other).clone()];
                return Err(Refusal::Clash { subject: subject.to_owned(), runtimes });
            }
        }
    }
    Ok(())
}
