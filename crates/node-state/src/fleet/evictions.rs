//! Which pods must leave a node.

use std::collections::BTreeSet;

use shimwright_api::{Drain, PodPolicy};

use super::clearance::GoingClasses;
use super::standing::Activity;
use super::subject::Subject;
use super::{PresentClass, Row};

/// The pods to evict from a node.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Evictions {
    /// Every pod but those of DaemonSets.
    pub everything: bool,
    /// The pods of these RuntimeClasses, but for those of DaemonSets.
    pub drained: BTreeSet<String>,
    /// Every pod of these RuntimeClasses, whose handlers are to go.
    pub closed: BTreeSet<String>,
    /// Every pod that requests one of these resources.
    pub resources: BTreeSet<String>,
}

impl Evictions {
    /// `None` if there is nothing to evict and no drain to see the end of.
    pub(super) fn on(
        row: &Row<'_, '_>,
        subjects: &[Subject<'_>],
        present: &[PresentClass<'_>],
    ) -> Option<Self> {
        // Evicted pods would come straight back to a node that is not cordoned yet.
        let is_draining = row.is(Activity::Draining) && row.node.unschedulable;
        let mut evictions = Self::default();
        for (index, standing) in row.each().filter(|(_, it)| it.orders.is_some()) {
            let subject = &subjects[index];
            let name = |class: &PresentClass<'_>| class.name.to_owned();
            match subject.rollout.drain {
                _ if !is_draining || !standing.is_wanted => {}
                Drain::Node => evictions.everything = true,
                Drain::RuntimePods => evictions.drained.extend(subject.own(present).map(name)),
                _ => {}
            }
            // While the Node shows the resource, their successors would be sent back to it.
            let withdrawn = standing.answer.and_then(|it| it.withdrawn.as_ref());
            let may_evict = match standing.is_wanted {
                true => !subject.rollout.paused,
                false => subject.removal.pods == PodPolicy::Evict,
            };
            if standing.reports_pods() && may_evict {
                evictions
                    .resources
                    .extend(withdrawn.filter(|it| !row.node.offers(it)).map(ToString::to_string));
            }
            if subject.is_paused() {
                continue;
            }
            let may_evict_all = subject.removal.pods == PodPolicy::Evict;
            if standing.is_clearing() && standing.is_blocked_by_pods() {
                let going = GoingClasses::on(subject, row.node);
                if may_evict_all {
                    evictions.closed.extend(going.names().map(str::to_owned));
                } else if standing.is_wanted && subject.rollout.drain != Drain::Never {
                    // The drain that would evict them begins only once they have gone.
                    evictions.drained.extend(going.names().map(str::to_owned));
                }
            }
            if standing.reports_pods() && may_evict_all {
                let stays = |handler: &str| {
                    subject.served(row.node).is_some_and(|mut it| it.any(|it| *it == handler))
                };
                evictions
                    .closed
                    .extend(subject.own(present).filter(|it| !stays(it.handler)).map(name));
            }
        }
        (is_draining || evictions != Self::default()).then_some(evictions)
    }

    /// Whether a pod of this RuntimeClass must go.
    pub fn takes(&self, class: Option<&str>, is_of_daemon_set: bool) -> bool {
        let is_in = |classes: &BTreeSet<String>| class.is_some_and(|it| classes.contains(it));
        is_in(&self.closed) || !is_of_daemon_set && (self.everything || is_in(&self.drained))
    }
}
