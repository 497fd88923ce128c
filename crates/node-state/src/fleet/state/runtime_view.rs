//! One runtime, prepared for planning.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use k8s_openapi::jiff::Timestamp;
use shimwright_api::{
    Assignment, Class, Name, NodeRuntimeSpec, Phase, Pin, Removal, Rollout, RuntimeReport,
    SilencedNode, State, Text, labels,
};

use crate::fleet::input::holding_pods::HoldingPods;
use crate::fleet::input::node::Node;
use crate::fleet::input::present_class::PresentClass;
use crate::fleet::input::runtime::{HashedPayload, ProvenRevision, Runtime};
use crate::fleet::input::time::after;
use crate::fleet::input::windows::WindowState;
use crate::fleet::state::approvals::Approvals;
use crate::fleet::state::builds::Builds;
use crate::fleet::state::claims::{Conflict, conflicts};
use crate::fleet::state::jobs::JobsView;
use crate::fleet::state::pins::pins_to_record;
use crate::fleet::state::selection::Selection;

static DEFAULT_ROLLOUT: LazyLock<Rollout> = LazyLock::new(Rollout::default);
static DEFAULT_REMOVAL: LazyLock<Removal> = LazyLock::new(Removal::default);

/// Nodes of one kind run the same files and classes, so one can be the canary for all of them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NodeKind<'a> {
    arch: Option<&'a str>,
    /// The kernel's release, if the runtime has kernel modules.
    kernel: Option<&'a str>,
    /// A bit for each of the spec's classes, which is set if the class selects the node.
    pub(crate) classes: u64,
}

/// A RuntimeClass that belongs to the runtime.
pub(crate) struct OwnClass {
    pub(crate) name: String,
    pub(crate) handler: String,
    /// The key of the class's ready label.
    pub(crate) label: String,
    /// Whether the class is to go on taking new pods.
    pub(crate) is_open: bool,
}

/// A runtime, with all that is worked out for it once for the whole cluster.
pub(crate) struct RuntimeView<'a> {
    pub(crate) name: Name,
    /// When the NodeRuntime was created.
    pub(crate) created: Option<Timestamp>,
    /// When the NodeRuntime was deleted.
    pub(crate) deleted: Option<Timestamp>,
    pub(crate) spec: Option<&'a NodeRuntimeSpec>,
    selection: Option<Selection<'a>>,
    /// The message for the status, if nodes keep the runtime or a class only because its selector
    /// matches no node.
    pub(crate) kept_unselected: Option<String>,
    pub(crate) own_classes: Vec<OwnClass>,
    /// The classes that have no RuntimeClass, and may still have labels on nodes. Either the
    /// RuntimeClass is yet to be written, or a deletion removed it after giving up on a node.
    pub(crate) absent_classes: Vec<OwnClass>,
    /// What the spec asks for.
    pub(crate) target: Option<&'a HashedPayload>,
    pub(crate) proven: Option<&'a ProvenRevision>,
    /// The digests that the status is to record for the spec's images.
    pub(crate) pins: Vec<Pin>,
    /// The lost nodes: those that went silent under the target revision, and whose Nodes have since
    /// been deleted.
    pub(crate) lost_nodes: Vec<SilencedNode>,
    pub(crate) builds: Builds<'a>,
    /// Why the spec cannot be used.
    pub(crate) invalid: Option<&'a str>,
    pub(crate) conflict: Conflict,
    pub(crate) jobs: JobsView<'a>,
    pub(crate) has_finalizer: bool,
    pub(crate) retry: Option<&'a Text>,
    pub(crate) rollout: &'a Rollout,
    pub(crate) removal: &'a Removal,
    pub(crate) window: WindowState,
    pub(crate) approvals: Approvals,
    /// The pods that `rollout.holdForPods` selects, once they have been listed.
    pub(crate) holding_pods: Option<&'a HoldingPods>,
}

impl<'a> RuntimeView<'a> {
    /// Every runtime, followed by a deleted one for each name that has outlived its NodeRuntime.
    pub(crate) fn all(
        runtimes: &'a [Runtime],
        nodes: &[Node<'_>],
        present: &[PresentClass<'_>],
        now: Timestamp,
    ) -> Vec<Self> {
        let mut conflicts = conflicts(runtimes, nodes, present);
        let mut views = Vec::new();
        for runtime in runtimes {
            views.push(Self::of(
                runtime,
                conflicts.remove(&runtime.name).unwrap_or_default(),
                nodes,
                now,
            ));
        }
        let assigned =
            nodes.iter().flat_map(Node::assignments).map(|assignment| assignment.name.as_str());
        let leftovers: BTreeSet<_> = assigned
            .chain(present.iter().filter_map(|class| class.owner))
            .filter(|name| runtimes.iter().all(|runtime| runtime.name != *name))
            .collect();
        views
            .extend(leftovers.into_iter().filter_map(|name| name.parse().ok()).map(Self::leftover));
        for view in &mut views {
            view.find_own_classes(present);
            view.find_absent_classes(present, nodes);
        }
        views
    }

    fn of(runtime: &'a Runtime, conflict: Conflict, nodes: &[Node<'_>], now: Timestamp) -> Self {
        let spec = runtime.spec();
        let selection = spec.map(|spec| Selection::of(&runtime.name, spec, nodes));
        let kept_unselected = match &selection {
            Some(selection) if runtime.deleted.is_none() => selection.describe_kept(nodes),
            _ => None,
        };
        let jobs = JobsView::of(runtime, &conflict);
        Self {
            kept_unselected,
            selection,
            own_classes: Vec::new(),
            absent_classes: Vec::new(),
            name: runtime.name.clone(),
            created: runtime.created,
            deleted: runtime.deleted,
            spec,
            target: runtime.target(),
            proven: runtime.proven.as_ref(),
            invalid: runtime.why_invalid(),
            conflict,
            pins: pins_to_record(runtime, nodes),
            lost_nodes: runtime.lost_nodes(nodes),
            builds: Builds::of(runtime, nodes),
            has_finalizer: runtime.has_finalizer,
            jobs,
            retry: runtime.retry.as_ref(),
            rollout: spec.map_or(&DEFAULT_ROLLOUT, |spec| &spec.rollout),
            removal: &runtime.removal,
            window: runtime.window_at(now),
            approvals: Approvals::of(runtime),
            holding_pods: runtime.holding_pods.as_deref(),
        }
    }

    /// A runtime whose NodeRuntime is gone. It counts as deleted long ago, so it waits for no dead
    /// node.
    fn leftover(name: Name) -> Self {
        Self {
            name,
            created: None,
            deleted: Some(Timestamp::UNIX_EPOCH),
            spec: None,
            selection: None,
            kept_unselected: None,
            own_classes: Vec::new(),
            absent_classes: Vec::new(),
            target: None,
            proven: None,
            pins: Vec::new(),
            lost_nodes: Vec::new(),
            builds: Builds::default(),
            invalid: None,
            conflict: Conflict::default(),
            has_finalizer: false,
            jobs: JobsView::none(),
            retry: None,
            rollout: &DEFAULT_ROLLOUT,
            removal: &DEFAULT_REMOVAL,
            window: WindowState::ALWAYS_OPEN,
            approvals: Approvals::default(),
            holding_pods: None,
        }
    }

    fn find_own_classes(&mut self, present: &[PresentClass<'_>]) {
        let is_in_spec = |name: &str| {
            self.spec.is_none_or(|spec| {
                spec.classes.iter().flat_map(|class| class.names()).any(|listed| *listed == name)
            })
        };
        let own = present.iter().filter(|class| class.owner == Some(self.name.as_str()));
        let own = own.map(|class| OwnClass {
            name: class.name.to_owned(),
            handler: class.handler.to_owned(),
            label: format!("{}{}", labels::CLASS_PREFIX, class.name),
            is_open: self.deleted.is_none() && is_in_spec(class.name),
        });
        self.own_classes = own.collect();
    }

    /// Fills in `absent_classes`. For a deleted runtime the spec may be gone, so the nodes'
    /// handlers stand in for its classes. That works because a class has its handler's name by
    /// default.
    fn find_absent_classes(&mut self, present: &[PresentClass<'_>], nodes: &[Node<'_>]) {
        let is_absent = |name: &Name| present.iter().all(|class| *name != class.name);
        if self.deleted.is_none() {
            let coming =
                self.classes().iter().filter(|class| is_absent(&class.name)).map(|class| {
                    OwnClass {
                        name: class.name.to_string(),
                        handler: class.handler().to_string(),
                        label: labels::class(&class.name),
                        is_open: true,
                    }
                });
            self.absent_classes = coming.collect();
            return;
        }
        let mut names = BTreeSet::new();
        for class in self.classes() {
            names.extend(class.names());
        }
        for node in nodes {
            if let Some(assignment) = self.assignment(node) {
                names.extend(assignment.payload.handlers.iter().map(|handler| &handler.name));
            }
            if let Some(proven) = self.report(node).and_then(|report| report.proven.as_ref()) {
                names.extend(&proven.handlers);
            }
        }
        names.retain(|name| is_absent(name));
        let former = names.into_iter().map(|name| OwnClass {
            name: name.to_string(),
            handler: name.to_string(),
            label: labels::class(name),
            is_open: false,
        });
        self.absent_classes = former.collect();
    }

    /// When the deletion stops waiting for nodes that are dead or keep failing.
    pub(crate) fn gives_up_at(&self) -> Option<Timestamp> {
        Some(after(self.deleted?, self.removal.timeout()))
    }

    pub(crate) fn has_given_up(&self, now: Timestamp) -> bool {
        self.gives_up_at().is_some_and(|deadline| now >= deadline)
    }

    /// The spec's classes. A spec that cannot be used has none.
    pub(crate) fn classes(&self) -> &'a [Class] {
        self.spec.map_or(&[], |spec| &spec.classes)
    }

    /// Whether the rollout is paused. A deletion goes on whatever `paused` says.
    pub(crate) fn is_paused(&self) -> bool {
        self.rollout.paused && self.deleted.is_none()
    }

    /// Whether pods can hold a node. A deletion goes on whatever `holdForPods` says.
    pub(crate) fn holds_for_pods(&self) -> bool {
        self.rollout.hold_for_pods.is_some() && self.deleted.is_none()
    }

    /// Whether `rollout.canary` selects the node.
    pub(crate) fn is_canary(&self, node: &Node<'_>) -> bool {
        self.rollout.canary.as_ref().is_some_and(|canary| canary.node_selector.matches(node.labels))
    }

    pub(crate) fn selects_no_node(&self) -> bool {
        self.selection.as_ref().is_some_and(|selection| selection.is_empty)
    }

    /// The spec, unless the runtime is on its way out.
    pub(crate) fn live_spec(&self) -> Option<&'a NodeRuntimeSpec> {
        if self.deleted.is_some() { None } else { self.spec }
    }

    /// Whether the spec's revision is the last proven one.
    pub(crate) fn is_target_proven(&self) -> bool {
        self.target
            .zip(self.proven)
            .is_some_and(|(target, proven)| target.revision == proven.hashed.revision)
    }

    pub(crate) fn selects(&self, node: &Node<'_>) -> bool {
        self.selection.as_ref().is_some_and(|selection| selection.has_node(node))
    }

    /// Whether the node has the class only because its selectors match no node.
    pub(crate) fn keeps_unselected(&self, node: &Node<'_>, class: &Class) -> bool {
        self.selection.as_ref().is_some_and(|selection| selection.keeps(node, class))
    }

    /// Whether the selector of the handler's class lets the node have it. That is also true of a
    /// handler that is not in the spec.
    pub(crate) fn selects_handler(&self, node: &Node<'_>, handler: &str) -> bool {
        self.selection.as_ref().is_none_or(|selection| selection.has_handler(node, handler))
    }

    pub(crate) fn kind<'b>(&self, node: &Node<'b>) -> NodeKind<'b> {
        let has_class = |class| {
            self.selection.as_ref().is_some_and(|selection| selection.has_class(node, class))
        };
        let has_modules = self.spec.is_some_and(|spec| spec.kernel_modules.is_some());
        NodeKind {
            arch: node.arch_label(),
            kernel: has_modules.then_some(node.kernel),
            classes: self
                .classes()
                .iter()
                .fold(0, |bits, class| bits << 1 | u64::from(has_class(class))),
        }
    }

    /// Whether a node has resolved a tag whose digest the status does not hold yet.
    pub(crate) fn is_being_pinned(&self) -> bool {
        self.target.is_some_and(|target| {
            target.payload.unpinned().any(|image| self.pins.iter().any(|pin| pin.image == *image))
        })
    }

    /// Whether the node is to have the runtime. With a spec that cannot be read, a node that has
    /// the runtime keeps it.
    pub(crate) fn wants(&self, node: &Node<'_>) -> bool {
        match self.spec {
            _ if self.deleted.is_some() => false,
            Some(_) => self.selects(node),
            None => {
                self.assignment(node).is_some_and(|assignment| assignment.state == State::Present)
            }
        }
    }

    pub(crate) fn assignment<'b>(&self, node: &Node<'b>) -> Option<&'b Assignment> {
        node.assignment(&self.name)
    }

    pub(crate) fn report<'b>(&self, node: &Node<'b>) -> Option<&'b RuntimeReport> {
        node.report(&self.name)
    }

    /// Whether the last proven revision is older than the node, which makes the node a new one.
    pub(crate) fn predates(&self, node: &Node<'_>) -> bool {
        self.proven.is_some_and(|proven| proven.recorded < node.created)
    }

    /// The handlers that the node has proven since it booted, and that its assignment keeps. Gives
    /// `None` if the node has proven nothing. A node that has left the selector serves until it
    /// gets its turn.
    pub(crate) fn served<'b>(
        &self,
        node: &Node<'b>,
    ) -> Option<impl Iterator<Item = &'b Name> + use<'b>> {
        let assignment =
            self.assignment(node).filter(|assignment| assignment.state == State::Present)?;
        if self.deleted.is_some() || node.has_rebooted() {
            return None;
        }
        let report = self.report(node)?;
        let proven = report.proven.as_ref()?;
        // A failed upgrade was undone, so the node still serves the handlers that it would have
        // dropped.
        let has_failed = matches!(report.phase, Phase::FailedToInstall | Phase::Ineligible)
            && report.finished_turn.as_ref() == Some(&assignment.turn);
        Some(proven.handlers.iter().filter(move |handler| {
            has_failed || assignment.payload.handler(handler.as_str()).is_some()
        }))
    }

    /// Whether the node serves a revision, and its kubelet offers the device plugin's resource if
    /// the runtime has one.
    pub(crate) fn is_usable_on(&self, node: &Node<'_>) -> bool {
        let plugin = self.spec.and_then(|spec| spec.device_plugin.as_ref());
        self.served(node).is_some() && plugin.is_none_or(|plugin| node.offers(&plugin.resource))
    }

    /// Whether the node has earned the runtime's `nodeLabels`, and the lifting of its startup taints.
    pub(crate) fn is_ready_on(&self, node: &Node<'_>) -> bool {
        let has_no_classes = self.spec.is_some_and(|spec| spec.classes.is_empty());
        let serves_any = self.served(node).is_some_and(|mut handlers| handlers.next().is_some());
        self.is_usable_on(node) && (has_no_classes || serves_any)
    }

    pub(crate) fn serves(&self, node: &Node<'_>, handler: &Name) -> bool {
        self.served(node).is_some_and(|mut handlers| handlers.any(|served| served == handler))
    }
}
