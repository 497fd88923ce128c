//! One runtime, as it is planned for.

use std::sync::LazyLock;

use k8s_openapi::jiff::Timestamp;
use shimwright_api::{
    Assignment, Name, NodeRuntimeSpec, Phase, Pin, Removal, Rollout, RuntimeReport, State, Text,
};

use super::builds::Builds;
use super::claims::Conflict;
use super::{Node, PresentClass, Release, Runtime};

static DEFAULTS: LazyLock<(Rollout, Removal)> = LazyLock::new(Default::default);

/// A node's architecture, its kernel if that matters, and a bit for each class.
pub(super) type Kind<'a> = (Option<&'a str>, Option<&'a str>, u64);

pub(super) struct Subject<'a> {
    pub(super) name: Name,
    /// When it was deleted.
    pub(super) leaving: Option<Timestamp>,
    pub(super) spec: Option<&'a NodeRuntimeSpec>,
    pub(super) release: Option<&'a Release>,
    pub(super) proven: Option<&'a (Release, Timestamp)>,
    /// What its status is to record of its images.
    pub(super) pins: Vec<Pin>,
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
        Self {
            name: runtime.name.clone(),
            leaving: runtime.deleted,
            spec,
            release,
            proven: runtime.proven.as_ref(),
            invalid: runtime.spec.as_ref().err().map(String::as_str),
            conflict,
            pins: super::pins::wanted(runtime, nodes),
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
            release: None,
            proven: None,
            pins: Vec::new(),
            builds: Builds::default(),
            invalid: None,
            conflict: Conflict::default(),
            has_finalizer: false,
            retry: None,
            rollout: &DEFAULTS.0,
            removal: &DEFAULTS.1,
        }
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
        self.spec.is_some_and(|it| node.is_selected_by(it))
    }

    /// Whether no class of this handler leaves the node out.
    pub(super) fn selects_handler(&self, node: &Node<'_>, handler: &Name) -> bool {
        let mut classes = self.spec.iter().flat_map(|it| &it.classes);
        classes.all(|it| it.node_selector.matches(node.labels) || it.handler() != handler)
    }

    /// Nodes of one kind run the same files and classes, so one can be the canary for all.
    pub(super) fn kind<'b>(&self, node: &Node<'b>) -> Kind<'b> {
        let classes = self.spec.iter().flat_map(|it| &it.classes);
        let selected = classes
            .fold(0, |bits, it| bits << 1 | u64::from(it.node_selector.matches(node.labels)));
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

    /// The handlers that the node has proven since it booted, and is to keep. `None` if it has
    /// proven nothing.
    pub(super) fn served<'b>(
        &self,
        node: &Node<'b>,
    ) -> Option<impl Iterator<Item = &'b Name> + use<'b>> {
        let orders = self.assignment(node).filter(|it| it.state == State::Present)?;
        let proven = self
            .report(node)?
            .proven
            .as_ref()
            .filter(|_| self.wants(node) && !node.has_rebooted())?;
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

    pub(super) fn serves(&self, node: &Node<'_>, handler: &Name) -> bool {
        self.served(node).is_some_and(|mut handlers| handlers.any(|it| it == handler))
    }
}
