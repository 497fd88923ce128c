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
