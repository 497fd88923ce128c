//! Where one runtime stands on one node.

use shimwright_api::{Assignment, Budget, Name, Phase, RuntimeReport, State, Text};

use super::claims::Conflict;
use super::model::Spec;
use super::{Node, PresentClass, Runtime};

/// A runtime, as it is planned for.
pub(super) struct Subject<'a> {
    pub(super) name: Name,
    pub(super) leaving: bool,
    pub(super) spec: Option<&'a Spec>,
    pub(super) invalid: Option<&'a str>,
    pub(super) conflict: Conflict,
    has_finalizer: bool,
    retry: Option<&'a Text>,
}

impl<'a> Subject<'a> {
    pub(super) fn of(runtime: &'a Runtime, conflict: Conflict) -> Self {
        Self {
            name: runtime.name.clone(),
            leaving: runtime.deleted,
            spec: runtime.spec.as_ref().ok(),
            invalid: runtime.spec.as_ref().err().map(String::as_str),
            conflict,
            has_finalizer: runtime.has_finalizer,
            retry: runtime.retry.as_ref(),
        }
    }

    pub(super) fn orphan(name: Name) -> Self {
        let conflict = Conflict::default();
        Self {
            name,
            leaving: true,
            spec: None,
            invalid: None,
            conflict,
            has_finalizer: false,
            retry: None,
        }
    }

    pub(super) fn budget(&self) -> Budget {
        self.spec.map(|it| it.written.rollout.max_unavailable).unwrap_or_default()
    }

    pub(super) fn own<'b>(
        &self,
        classes: &'b [PresentClass<'b>],
    ) -> impl Iterator<Item = &'b PresentClass<'b>> {
        classes.iter().filter(|class| class.owner == Some(self.name.as_str()))
    }

    /// With a spec that cannot be read, a node that has the runtime keeps it.
    pub(super) fn wants(&self, node: &Node<'_>) -> bool {
        match self.spec {
            _ if self.leaving => false,
            Some(spec) => {
                node.label("kubernetes.io/os") == Some("linux")
                    && spec.written.node_selector.matches(node.labels)
            }
            None => self.assignment(node).is_some_and(|it| it.state == State::Present),
        }
    }

    pub(super) fn assignment<'b>(&self, node: &Node<'b>) -> Option<&'b Assignment> {
        node.installation?.spec.runtime(&self.name)
    }

    pub(super) fn concerns(&self, node: &Node<'_>) -> bool {
        self.assignment(node).is_some() || self.wants(node)
    }

    pub(super) fn is_on_any(&self, nodes: &[Node<'_>]) -> bool {
        nodes.iter().any(|node| self.assignment(node).is_some())
    }

    pub(super) fn report<'b>(&self, node: &Node<'b>) -> Option<&'b RuntimeReport> {
        node.status()?.runtime(&self.name)
    }

    /// The report on the node's present orders.
    pub(super) fn answer<'b>(&self, node: &Node<'b>) -> Option<&'b RuntimeReport> {
        self.report(node)
            .filter(|report| self.assignment(node).is_some_and(|it| report.answers(it)))
    }

    /// Whether the node has proven the handler since it booted, and is to keep it.
    pub(super) fn serves(&self, node: &Node<'_>, handler: &Name) -> bool {
        let keeps = |it: &Assignment| {
            it.state == State::Present && it.payload.handler(handler.as_str()).is_some()
        };
        self.wants(node)
            && !node.has_rebooted()
            && self.assignment(node).is_some_and(keeps)
            && self
                .report(node)
                .and_then(|it| it.proven.as_ref())
                .is_some_and(|it| it.handlers.contains(handler))
    }

    /// Whether the node's orders are other than the ones that it should have.
    pub(super) fn is_behind(&self, node: &Node<'_>) -> bool {
        let Some(assignment) = self.assignment(node) else { return self.wants(node) };
        let gave_up = self.answer(node).is_some_and(|report| {
            matches!(
                report.phase,
                Phase::FailedToInstall | Phase::FailedToUninstall | Phase::Ineligible
            )
        });
        let differs = match assignment.state {
            State::Present => {
                !self.wants(node) || self.spec.is_some_and(|it| it.revision != assignment.revision)
            }
            State::Absent => self.wants(node),
        };
        differs || gave_up && assignment.retry.as_ref() != self.retry
    }

    /// The orders that would bring a node that is behind up to date, if any may be given.
    pub(super) fn next_orders(&self, node: &Node<'_>) -> Option<Assignment> {
        if !self.wants(node) {
            let mut removal = self.assignment(node)?.clone();
            removal.state = State::Absent;
            removal.retry = self.retry.cloned();
            return Some(removal);
        }
        let spec = self.spec.filter(|_| self.has_finalizer && self.conflict.message.is_none())?;
        Some(Assignment::new(self.name.clone(), spec.payload.clone(), self.retry.cloned()))
    }

    /// Whether the node has done with a removal, so that its entry can go.
    pub(super) fn is_removed(&self, node: &Node<'_>) -> bool {
        let ordered = self.assignment(node).is_some_and(|it| it.state == State::Absent);
        ordered && !node.is_busy() && self.report(node).is_none()
    }

    /// The node's phase, and why it is in it.
    pub(super) fn phase<'b>(&self, node: &Node<'b>) -> (Phase, Option<&'b str>) {
        let waiting =
            if self.wants(node) { Phase::WaitingToInstall } else { Phase::WaitingToUninstall };
        match self.answer(node).filter(|_| !self.is_behind(node)) {
            Some(report) if report.phase != Phase::Installed || !node.has_rebooted() => {
                (report.phase, report.message.as_ref().map(|it| it.as_str()))
            }
            _ if !node.ready => (waiting, Some("the node is not Ready")),
            Some(_) => (waiting, Some("it has rebooted, and is to be proven again")),
            None if self.is_behind(node) || self.is_removed(node) => (waiting, None),
            None => (waiting, Some("waiting for its installer pod to report")),
        }
    }
}
