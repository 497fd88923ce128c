//! What a Node shows of its runtimes: labels, taints and the cordon.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Taint;
use shimwright_api::labels;

use super::node_labels::LabelPlan;
use super::standing::Activity;
use super::{Node, Row};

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
    /// All its taints, if they change.
    pub taints: Option<Vec<Taint>>,
    /// Whether it only lifts startup taints. A cloud may refuse that, so nothing else goes with it.
    pub is_lift: bool,
}

impl Marks {
    pub(super) fn of_labels(node: &Node<'_>, plan: &LabelPlan) -> Self {
        let mut marks = Self { labels: plan.changes.clone(), ..Self::default() };
        let recorded: Vec<_> = plan.recorded.iter().map(String::as_str).collect();
        if !recorded.iter().eq(&node.recorded_labels()) {
            let keys = (!recorded.is_empty()).then(|| recorded.join(","));
            marks.annotations.insert(labels::NODE_LABELS, keys);
        }
        marks
    }

    pub(super) fn changes_a_class(&self) -> bool {
        self.labels.keys().any(|key| key.starts_with(labels::CLASS_PREFIX))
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

    pub(super) fn of_lift(left: Vec<Taint>) -> Self {
        Self { taints: Some(left), is_lift: true, ..Self::default() }
    }

    /// Keeps autoscalers from removing a node in its turn. What someone else has set stays theirs.
    pub(super) fn set_protection(&mut self, node: &Node<'_>, is_needed: bool) {
        match node.annotations.get(labels::PROTECTED) {
            None if is_needed => {
                let unset = labels::PROTECTIONS
                    .into_iter()
                    .filter(|key| !node.annotations.contains_key(*key));
                let ours = Vec::from_iter(unset);
                self.annotations.extend(ours.iter().map(|key| (*key, Some("true".to_owned()))));
                self.annotations.insert(labels::PROTECTED, Some(ours.join(",")));
            }
            Some(ours) if !is_needed => {
                let is_ours = |key: &&str| ours.split(',').any(|set| set == *key);
                self.annotations
                    .extend(labels::PROTECTIONS.into_iter().filter(is_ours).map(|key| (key, None)));
                self.annotations.insert(labels::PROTECTED, None);
            }
            _ => {}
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
