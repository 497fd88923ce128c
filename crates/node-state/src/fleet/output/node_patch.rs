//! What a Node shows of its runtimes: labels, taints and the cordon.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Taint;
use shimwright_api::labels;

use crate::fleet::input::node::Node;
use crate::fleet::input::pods::is_class;
use crate::fleet::output::node_labels::LabelPlan;
use crate::fleet::state::node_view::NodeView;
use crate::fleet::state::runtime_on_node::RuntimeOnNode;

/// The changes to a Node. A `None` in a map removes the key.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct NodePatch {
    /// The labels to set or remove.
    pub labels: BTreeMap<String, Option<String>>,
    /// The annotations to set or remove.
    pub annotations: BTreeMap<&'static str, Option<String>>,
    /// Whether the Node is to be cordoned, if that changes.
    pub unschedulable: Option<bool>,
    /// All the Node's taints, if they change.
    pub taints: Option<Vec<Taint>>,
    /// Whether the patch only lifts startup taints. A cloud may refuse that, so nothing else goes
    /// with it.
    pub is_lift: bool,
}

impl NodePatch {
    pub(crate) fn of_labels(node: &Node<'_>, plan: &LabelPlan) -> Self {
        let mut patch = Self { labels: plan.changes.clone(), ..Self::default() };
        let recorded: Vec<_> = plan.recorded.iter().map(String::as_str).collect();
        if !recorded.iter().eq(&node.recorded_labels()) {
            let keys = (!recorded.is_empty()).then(|| recorded.join(","));
            patch.annotations.insert(labels::NODE_LABELS, keys);
        }
        patch
    }

    pub(crate) fn changes_a_class(&self) -> bool {
        self.labels.keys().any(|key| is_class(key))
    }

    pub(crate) fn adds_a_class(&self) -> bool {
        self.labels.iter().any(|(key, value)| is_class(key) && value.is_some())
    }

    pub(crate) fn set_installer(&mut self, view: &NodeView<'_, '_>, is_needed: bool) {
        let wanted = is_needed.then_some(labels::INSTALLER_VALUE);
        if view.node.label(labels::INSTALLER) != wanted {
            self.labels.insert(labels::INSTALLER.to_owned(), wanted.map(str::to_owned));
        }
    }

    pub(crate) fn of_lift(left: Vec<Taint>) -> Self {
        Self { taints: Some(left), is_lift: true, ..Self::default() }
    }

    /// Keeps autoscalers from removing a node in its turn. An annotation that someone else has set
    /// is neither changed nor removed.
    pub(crate) fn set_protection(&mut self, node: &Node<'_>, is_needed: bool) {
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

    /// Cordons a node for its drain, and uncordons it after its turn. A node that was cordoned
    /// already is not ours to uncordon, and so does not get our annotation.
    pub(crate) fn set_cordon(&mut self, view: &NodeView<'_, '_>) {
        let is_cordoned = view.node.unschedulable;
        let is_ours = view.node.annotations.contains_key(labels::CORDONED);
        // Our cordon also stays while the Machine Config Operator is at work, since its own drain
        // may rely on that cordon.
        let is_needed = || view.any(RuntimeOnNode::is_in_flight) || view.node.why_busy().is_some();
        if view.is_draining() && !is_cordoned {
            self.unschedulable = Some(true);
            self.annotations.insert(labels::CORDONED, Some("true".to_owned()));
        } else if is_ours && (!is_cordoned || !is_needed()) {
            self.unschedulable = is_cordoned.then_some(false);
            self.annotations.insert(labels::CORDONED, None);
        }
    }
}
