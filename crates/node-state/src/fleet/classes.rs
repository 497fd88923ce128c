//! Which RuntimeClasses a runtime should have now.

use shimwright_api::{Class, Name, Phase, SchedulingMode};

use super::standing::Standing;
use super::subject::Subject;
use super::{Node, PresentClass};

/// The RuntimeClasses that a runtime should have now. Any other of its own is to be deleted.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Classes<'a> {
    /// Each class that is to take pods, with the handler that it has for now.
    pub served: Vec<(&'a Class, Name)>,
    /// Those of their names that are taken over if they are someone else's.
    pub adopted: Vec<&'a Name>,
    /// Those of their names that are not to be made for now.
    pub withheld: Vec<&'a Name>,
    /// Those of their names that go on selecting what they do, since the spec's selectors match no node.
    pub unmoved: Vec<&'a Name>,
    /// Classes that are to stay, since pods may still run under them.
    pub retained: Vec<Name>,
    /// Whether those are to take no new pods.
    pub closed: bool,
    /// Whether one of those stays only until no pod on any of the nodes has it.
    pub(super) awaits_pods: bool,
}

impl<'a> Classes<'a> {
    /// `standings` leaves out the nodes that a deletion no longer waits for.
    pub(super) fn of(
        subject: &Subject<'a>,
        standings: &[(&Node<'_>, &Standing<'_>)],
        present: &[PresentClass<'_>],
    ) -> Self {
        let mut classes =
            Self { closed: subject.spec.is_some() || subject.leaving.is_some(), ..Self::default() };
        let spec = subject.live_spec();
        // An autoscaler makes the first node only once there is a pod for it.
        let is_eager = spec.is_some_and(|it| it.scheduling.mode == SchedulingMode::NodeSelector);
        let is_installed = standings.iter().any(|(_, it)| it.phase == Phase::Installed);
        let is_settled = standings
            .iter()
            .all(|(_, it)| matches!(it.phase, Phase::Installed | Phase::Ineligible));
        for class in spec.iter().flat_map(|spec| &spec.classes) {
            let so_far = subject
                .own(present)
                .find(|own| class.name == own.name)
                .and_then(|own| own.handler.parse().ok());
            if is_eager && standings.iter().any(|(node, _)| subject.keeps_unselected(node, class)) {
                classes.unmoved.extend(class.names());
            }
            // An edit that brings a conflict, or drops the finalizer as `kubectl replace` does, must
            // not take a working class from every node. The class only gains nothing meanwhile.
            if !subject.has_finalizer || subject.conflict.classes.contains(&class.name) {
                if let Some(handler) = so_far {
                    let is_new = |name: &&Name| subject.own(present).all(|own| **name != own.name);
                    classes.withheld.extend(class.names().filter(is_new));
                    classes.served.push((class, handler));
                }
                continue;
            }
            let is_proven = standings.iter().any(|(node, _)| subject.serves(node, class.handler()));
            let is_missing = class.names().all(|name| present.iter().all(|it| *name != it.name));
            // A class that no node can have would otherwise never appear. Its pods wait for one.
            let is_idle = class.is_narrowed() && is_installed && (is_missing || is_settled);
            let handler = if is_proven || is_idle || is_eager && is_missing {
                Some(class.handler().clone())
            } else {
                so_far
            };
            classes.adopted.extend(class.names().filter(|_| class.adopt && handler.is_some()));
            classes.served.extend(handler.map(|handler| (class, handler)));
        }
        // A node that has installed the spec has no handler but the spec's.
        let may_have_pods = standings.iter().any(|(_, standing)| {
            let is_unsettled = subject.spec.is_none() || standing.phase != Phase::Installed;
            standing.orders.is_some() && is_unsettled || standing.unreadable.is_some()
        });
        for class in &subject.own_classes {
            let mut names = classes.served.iter().flat_map(|(served, _)| served.names());
            if names.any(|name| *name == class.name.as_str()) {
                continue;
            }
            // A name that was dropped from a handler that stays has no node to wait for. But the
            // kubelet looks a pod's RuntimeClass up for each new sandbox, as after a reboot.
            let is_renamed =
                classes.served.iter().any(|(_, handler)| *handler == class.handler.as_str());
            let may_use_it = |node: &Node<'_>| {
                let mut pods = node.known_pods().iter();
                node.pods.is_none() || pods.any(|pod| pod.class.as_ref() == Some(&class.name))
            };
            let mut readable = standings
                .iter()
                .filter(|(node, standing)| standing.orders.is_some() && node.unreadable.is_empty());
            let awaits_pods = is_renamed && readable.any(|(node, _)| may_use_it(node));
            classes.awaits_pods |= awaits_pods;
            if awaits_pods || may_have_pods && !is_renamed {
                classes.retained.extend(class.name.parse());
            }
        }
        classes
    }
}
