//! One runtime, as it is planned for.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use k8s_openapi::jiff::Timestamp;
use shimwright_api::{
    Assignment, Class, Name, NodeRuntimeSpec, Phase, Pin, Removal, Rollout, RuntimeReport,
    SilencedNode, State, Text, labels,
};

use super::builds::Builds;
use super::claims::Conflict;
use super::selection::Selection;
use super::standing::after;
use super::{Node, PresentClass, Release, Runtime};

static DEFAULTS: LazyLock<(Rollout, Removal)> = LazyLock::new(Default::default);

/// A node's architecture, its kernel if that matters, and a bit for each class.
pub(super) type Kind<'a> = (Option<&'a str>, Option<&'a str>, u64);

/// A RuntimeClass that belongs to the runtime.
pub(super) struct OwnClass {
    pub(super) name: String,
    pub(super) handler: String,
    /// The key of its ready label.
    pub(super) label: String,
    /// Whether it is to go on taking new pods.
    pub(super) is_open: bool,
}

pub(super) struct Subject<'a> {
    pub(super) name: Name,
    /// When it was deleted.
    pub(super) leaving: Option<Timestamp>,
    pub(super) spec: Option<&'a NodeRuntimeSpec>,
    selection: Option<Selection<'a>>,
    /// What to say, if nodes keep something only because its selector matches no node.
    pub(super) kept_unselected: Option<String>,
    pub(super) own_classes: Vec<OwnClass>,
    /// The classes that have no RuntimeClass, and may still have labels: it is yet to be written, or
    /// its deletion has taken it away while a node was given up on.
    pub(super) absent_classes: Vec<OwnClass>,
    pub(super) release: Option<&'a Release>,
    pub(super) proven: Option<&'a (Release, Timestamp)>,
    /// What its status is to record of its images.
    pub(super) pins: Vec<Pin>,
    /// The nodes that its revision has silenced, and whose Nodes are gone.
    pub(super) lost_nodes: Vec<SilencedNode>,
    pub(super) builds: Builds<'a>,
    pub(super) invalid: Option<&'a str>,
    pub(super) conflict: Conflict,
    pub(super) has_finalizer: bool,
    pub(super) retry: Option<&'a Text>,
    pub(super) rollout: &'a Rollout,
    pub(super) removal: &'a Removal,
}

impl<'a> Subject<'a> {
    pub(super) fn of(runtime: &'a Runtime, conflict: Conflict, nodes: &[Node<'_>]) -> Self {
        let (spec, release) = runtime.spec.as_ref().ok().map(|it| (&it.0, &it.1)).unzip();
        let live_spec = spec.filter(|_| runtime.deleted.is_none());
        let selection = spec.map(|spec| Selection::of(&runtime.name, spec, nodes));
        Self {
            kept_unselected: live_spec
                .and(selection.as_ref())
                .and_then(|selection| selection.describe_kept(nodes)),
            selection,
            own_classes: Vec::new(),
            absent_classes: Vec::new(),
            name: runtime.name.clone(),
            leaving: runtime.deleted,
            spec,
            release,
            proven: runtime.proven.as_ref(),
            invalid: runtime.spec.as_ref().err().map(String::as_str),
            conflict,
            pins: super::pins::wanted(runtime, nodes),
            lost_nodes: super::silenced::lost(runtime, nodes),
            builds: Builds::of(runtime, nodes),
            has_finalizer: runtime.has_finalizer,
            retry: runtime.retry.as_ref(),
            rollout: spec.map_or(&DEFAULTS.0, |it| &it.rollout),
            removal: &runtime.removal,
        }
    }

    /// A name that has outlived its NodeRuntime, and whose time to wait for dead nodes is up.
    pub(super) fn leftover(name: Name) -> Self {
        Self {
            name,
            leaving: Some(Timestamp::UNIX_EPOCH),
            spec: None,
            selection: None,
            kept_unselected: None,
            own_classes: Vec::new(),
            absent_classes: Vec::new(),
            release: None,
            proven: None,
            pins: Vec::new(),
            lost_nodes: Vec::new(),
            builds: Builds::default(),
            invalid: None,
            conflict: Conflict::default(),
            has_finalizer: false,
            retry: None,
            rollout: &DEFAULTS.0,
            removal: &DEFAULTS.1,
        }
    }

    pub(super) fn find_own_classes(&mut self, present: &[PresentClass<'_>]) {
        let is_in_spec = |name: &str| {
            self.spec.is_none_or(|spec| {
                spec.classes.iter().flat_map(|class| class.names()).any(|listed| *listed == name)
            })
        };
        let own = self.own(present).map(|class| OwnClass {
            name: class.name.to_owned(),
            handler: class.handler.to_owned(),
            label: format!("{}{}", labels::CLASS_PREFIX, class.name),
            is_open: self.leaving.is_none() && is_in_spec(class.name),
        });
        self.own_classes = own.collect();
    }

    /// Once the spec is gone, only the handlers tell of the classes, which have their names by default.
    pub(super) fn find_absent_classes(&mut self, present: &[PresentClass<'_>], nodes: &[Node<'_>]) {
        let is_absent = |name: &Name| present.iter().all(|class| *name != class.name);
        if self.leaving.is_none() {
            let classes = self.spec.iter().flat_map(|spec| &spec.classes);
            let coming = classes.filter(|class| is_absent(&class.name)).map(|class| OwnClass {
                name: class.name.to_string(),
                handler: class.handler().to_string(),
                label: labels::class(&class.name),
                is_open: true,
            });
            self.absent_classes = coming.collect();
            return;
        }
        let mut names = BTreeSet::new();
        for class in self.spec.iter().flat_map(|spec| &spec.classes) {
            names.extend(class.names());
        }
        for node in nodes {
            let ordered =
                self.assignment(node).into_iter().flat_map(|orders| &orders.payload.handlers);
            let proven = self.report(node).into_iter().flat_map(|report| &report.proven);
            names.extend(ordered.map(|handler| &handler.name));
            names.extend(proven.flat_map(|proven| &proven.handlers));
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

    /// When its deletion stops waiting for nodes that are dead or keep failing.
    pub(super) fn gives_up_at(&self) -> Option<Timestamp> {
        Some(after(self.leaving?, self.removal.timeout()))
    }

    /// A deletion goes on whatever `paused` says.
    pub(super) fn is_paused(&self) -> bool {
        self.rollout.paused && self.leaving.is_none()
    }

    pub(super) fn selects_no_node(&self) -> bool {
        self.selection.as_ref().is_some_and(|selection| selection.is_empty)
    }

    /// The spec, unless the runtime is on its way out.
    pub(super) fn live_spec(&self) -> Option<&'a NodeRuntimeSpec> {
        self.spec.filter(|_| self.leaving.is_none())
    }

    pub(super) fn own<'b>(
        &self,
        classes: &'b [PresentClass<'b>],
    ) -> impl Iterator<Item = &'b PresentClass<'b>> {
        classes.iter().filter(|class| class.owner == Some(self.name.as_str()))
    }

    pub(super) fn selects(&self, node: &Node<'_>) -> bool {
        self.selection.as_ref().is_some_and(|selection| selection.has_node(node))
    }

    /// Whether the node has the class only because its selectors match no node.
    pub(super) fn keeps_unselected(&self, node: &Node<'_>, class: &Class) -> bool {
        self.selection.as_ref().is_some_and(|selection| selection.keeps(node, class))
    }

    /// Whether no class of this handler leaves the node out.
    pub(super) fn selects_handler(&self, node: &Node<'_>, handler: &str) -> bool {
        self.selection.as_ref().is_none_or(|selection| selection.has_handler(node, handler))
    }

    /// Nodes of one kind run the same files and classes, so one can be the canary for all.
    pub(super) fn kind<'b>(&self, node: &Node<'b>) -> Kind<'b> {
        let classes = self.spec.iter().flat_map(|it| &it.classes);
        let has_class = |class| {
            self.selection.as_ref().is_some_and(|selection| selection.has_class(node, class))
        };
        let selected = classes.fold(0, |bits, class| bits << 1 | u64::from(has_class(class)));
        let kernel = self.spec.and_then(|it| it.kernel_modules.as_ref()).map(|_| node.kernel);
        (node.label("kubernetes.io/arch"), kernel, selected)
    }

    /// Whether a digest is known that its status does not hold yet.
    pub(super) fn is_being_pinned(&self) -> bool {
        self.release.is_some_and(|it| {
            it.payload.unpinned().any(|image| self.pins.iter().any(|it| it.image == *image))
        })
    }

    /// With a spec that cannot be read, a node that has the runtime keeps it.
    pub(super) fn wants(&self, node: &Node<'_>) -> bool {
        match self.spec {
            _ if self.leaving.is_some() => false,
            Some(_) => self.selects(node),
            None => self.assignment(node).is_some_and(|it| it.state == State::Present),
        }
    }

    pub(super) fn assignment<'b>(&self, node: &Node<'b>) -> Option<&'b Assignment> {
        node.installation?.spec.runtime(&self.name)
    }

    pub(super) fn report<'b>(&self, node: &Node<'b>) -> Option<&'b RuntimeReport> {
        node.status()?.runtime(&self.name)
    }

    /// Whether the node was created after the last revision was proven.
    pub(super) fn predates(&self, node: &Node<'_>) -> bool {
        self.proven.is_some_and(|(_, at)| *at < node.created)
    }

    /// The handlers that the node has proven since it booted, and that its orders keep. `None` if
    /// it has proven nothing. A node that has left the selector serves until it gets its turn.
    pub(super) fn served<'b>(
        &self,
        node: &Node<'b>,
    ) -> Option<impl Iterator<Item = &'b Name> + use<'b>> {
        let orders = self.assignment(node).filter(|it| it.state == State::Present)?;
        let proven = self
            .report(node)?
            .proven
            .as_ref()
            .filter(|_| self.leaving.is_none() && !node.has_rebooted())?;
        // A failed upgrade drops nothing.
        let has_failed = self.report(node).is_some_and(|it| {
            matches!(it.phase, Phase::FailedToInstall | Phase::Ineligible)
                && it.finished_turn.as_ref() == Some(&orders.turn)
        });
        Some(
            proven
                .handlers
                .iter()
                .filter(move |it| has_failed || orders.payload.handler(it.as_str()).is_some()),
        )
    }

    /// Whether the node has proven something, and its kubelet offers the resource if there is one.
    pub(super) fn is_usable_on(&self, node: &Node<'_>) -> bool {
        let plugin = self.spec.and_then(|it| it.device_plugin.as_ref());
        self.served(node).is_some() && plugin.is_none_or(|it| node.offers(&it.resource))
    }

    /// Whether the node has earned the runtime's `nodeLabels`, and the lifting of its startup taints.
    pub(super) fn is_ready_on(&self, node: &Node<'_>) -> bool {
        let has_no_classes = self.spec.is_some_and(|spec| spec.classes.is_empty());
        let serves_any = self.served(node).is_some_and(|mut handlers| handlers.next().is_some());
        self.is_usable_on(node) && (has_no_classes || serves_any)
    }

    pub(super) fn serves(&self, node: &Node<'_>, handler: &Name) -> bool {
        self.served(node).is_some_and(|mut handlers| handlers.any(|it| it == handler))
    }
}
