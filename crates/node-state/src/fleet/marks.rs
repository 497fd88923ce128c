//! What a Node shows of its runtimes: labels, taints and the cordon.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Taint;
use shimwright_api::labels;

use super::standing::Activity;
use super::subject::Subject;
use super::{Classes, Row};

/// The changes to a Node. A `None` in a map removes the key.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Marks {
    /// Labels.
    pub labels: BTreeMap<String, Option<String>>,
    /// Annotations.
    pub annotations: BTreeMap<&'static str, Option<String>>,
    /// Whether it is to be cordoned, if that changes.
    pub unschedulable: Option<bool>,
    /// All its taints, if any are lifted.
    pub taints: Option<Vec<Taint>>,
}

impl Marks {
    /// What follows from the node's proofs.
    pub(super) fn of_proofs(
        row: &Row<'_, '_>,
        subjects: &[Subject<'_>],
        classes: &[Classes<'_>],
    ) -> Self {
        let node = row.node;
        let recorded = node.annotations.get(labels::NODE_LABELS).map(String::as_str);
        let was_set: BTreeSet<_> = recorded.into_iter().flat_map(|it| it.split(',')).collect();
        let ours = node
            .labels
            .keys()
            .filter(|key| key.starts_with(labels::CLASS_PREFIX) || was_set.contains(key));
        let mut wanted: BTreeMap<_, _> = ours.map(|key| (key.to_owned(), None)).collect();
        let (mut is_set, mut lifted, mut unproven) =
            (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for (index, _) in row.each().filter(|(_, it)| it.is_wanted) {
            let (subject, classes) = (&subjects[index], &classes[index]);
            let proven = classes.served.iter().filter(|(class, handler)| {
                class.node_selector.matches(node.labels) && subject.serves(node, handler)
            });
            wanted
                .extend(proven.map(|(class, _)| {
                    (labels::class(&class.name), Some(labels::READY.to_owned()))
                }));
            // Without a spec that can be read, labels stay for as long as the proof does.
            let Some(spec) = subject.spec else {
                if subject.served(node).is_some() {
                    wanted.retain(|key, _| {
                        !was_set.contains(key.as_str())
                            && !classes.retained.iter().any(|it| *key == labels::class(it))
                    });
                    is_set.extend(&was_set);
                }
                continue;
            };
            let is_ready = subject.is_usable_on(node)
                && (spec.classes.is_empty()
                    || subject.served(node).is_some_and(|mut it| it.next().is_some()));
            for (key, value) in spec.scheduling.node_labels.iter().filter(|_| is_ready) {
                let is_free = node.label(key.as_str()).is_none() || was_set.contains(key.as_str());
                if is_free && is_set.insert(key.as_str()) {
                    wanted.insert(key.to_string(), Some(value.to_string()));
                }
            }
            let keys = spec.scheduling.startup_taints.iter().map(|it| it.as_str());
            if is_ready { lifted.extend(keys) } else { unproven.extend(keys) }
        }
        // A helper that selects these labels, such as an adaptor, must outlast the runtime's pods.
        for (index, _) in row.each().filter(|(_, it)| !it.is_wanted && !it.is_droppable) {
            let keys = subjects[index].spec.iter().flat_map(|it| it.scheduling.node_labels.keys());
            for key in keys.map(|it| it.as_str()).filter(|it| was_set.contains(it)) {
                if is_set.insert(key) {
                    wanted.remove(key);
                }
            }
        }
        // Orders that are on their way may take off what a new label would promise.
        wanted.retain(|key, value| {
            node.label(key) != value.as_deref()
                && !(row.reserved && value.is_some() && key.starts_with(labels::CLASS_PREFIX))
        });
        let mut marks = Self { labels: wanted, ..Self::default() };
        if is_set != was_set {
            let keys = Vec::from_iter(is_set).join(",");
            marks.annotations.insert(labels::NODE_LABELS, Some(keys).filter(|it| !it.is_empty()));
        }
        let stays = |taint: &&Taint| {
            !lifted.contains(taint.key.as_str()) || unproven.contains(taint.key.as_str())
        };
        if !node.taints.iter().all(|it| stays(&it)) {
            marks.taints = Some(node.taints.iter().filter(stays).cloned().collect());
        }
        marks
    }

    pub(super) fn withdraws_a_class(&self) -> bool {
        self.labels
            .iter()
            .any(|(key, value)| key.starts_with(labels::CLASS_PREFIX) && value.is_none())
    }

    pub(super) fn adds_a_class(&self) -> bool {
        self.labels
            .iter()
            .any(|(key, value)| key.starts_with(labels::CLASS_PREFIX) && value.is_some())
    }

    pub(super) fn set_installer(&mut self, row: &Row<'_, '_>, is_needed: bool) {
        let wanted = is_needed.then_some(labels::INSTALLER_VALUE);
        if row.node.label(labels::INSTALLER) != wanted {
            self.labels.insert(labels::INSTALLER.to_owned(), wanted.map(str::to_owned));
        }
    }

    /// A node that was cordoned already is not ours to uncordon, and so gets no annotation.
    pub(super) fn set_cordon(&mut self, row: &Row<'_, '_>) {
        let (is_cordoned, is_ours) =
            (row.node.unschedulable, row.node.annotations.contains_key(labels::CORDONED));
        if row.is(Activity::Draining) && !is_cordoned {
            self.unschedulable = Some(true);
            self.annotations.insert(labels::CORDONED, Some("true".to_owned()));
        } else if is_ours && (!is_cordoned || !row.each().any(|(_, it)| it.is_in_flight())) {
            self.unschedulable = is_cordoned.then_some(false);
            self.annotations.insert(labels::CORDONED, None);
        }
    }
}
