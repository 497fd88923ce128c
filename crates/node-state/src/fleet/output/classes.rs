//! Which RuntimeClasses a runtime should have now.

use std::collections::BTreeMap;

use shimwright_api::{Class, Name, NodeRuntimeSpec, Phase, SchedulingMode};

use crate::fleet::input::node::Node;
use crate::fleet::input::present_class::PresentClass;
use crate::fleet::state::runtime_on_fleet::RuntimeOnFleet;

/// The classes of every runtime, by the runtime's name.
pub(crate) type ClassesByRuntime<'a> = BTreeMap<Name, Classes<'a>>;

/// A class that is to take pods.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ServedClass<'a> {
    /// The class, as the spec has it.
    pub class: &'a Class,
    /// The handler that its RuntimeClasses name. After an edit, that is the old one until a node
    /// has proven the new one.
    pub handler: Name,
}

/// The RuntimeClasses that a runtime should have now. Any other RuntimeClass of that runtime is to
/// be deleted.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Classes<'a> {
    /// The classes that are to take pods.
    pub served: Vec<ServedClass<'a>>,
    /// The names in `served` whose RuntimeClass is taken over if it is someone else's.
    pub adopted: Vec<&'a Name>,
    /// The names in `served` whose RuntimeClass is not created for now, because the class has a
    /// conflict or the NodeRuntime lacks its finalizer.
    pub withheld: Vec<&'a Name>,
    /// The names in `served` whose RuntimeClass keeps its present selector, since the spec's
    /// selectors match no node.
    pub unmoved: Vec<&'a Name>,
    /// The RuntimeClasses that are not served and are to stay, since pods may still run under them.
    pub retained: Vec<Name>,
    /// Whether the retained classes are to take no new pods.
    pub closed: bool,
    /// Whether a retained class stays only until no pod on any of the nodes uses it.
    pub(crate) awaits_pods: bool,
}

impl<'a> Classes<'a> {
    pub(crate) fn of(fleet: &RuntimeOnFleet<'a, '_>, present: &[PresentClass<'_>]) -> Self {
        let runtime = fleet.runtime;
        let mut classes =
            Self { closed: runtime.spec.is_some() || runtime.deleted.is_some(), ..Self::default() };
        if let Some(spec) = runtime.live_spec() {
            classes.serve(spec, fleet, present);
        }
        classes.retain_dropped(fleet);
        classes
    }

    /// Decides which of the spec's classes take pods, and under which handler.
    fn serve(
        &mut self,
        spec: &'a NodeRuntimeSpec,
        fleet: &RuntimeOnFleet<'a, '_>,
        present: &[PresentClass<'_>],
    ) {
        let RuntimeOnFleet { runtime, awaited: nodes, .. } = fleet;
        // In this mode a class is created before any node has proven it. An autoscaler adds the
        // first node only for a pending pod, and that pod needs the class.
        let is_eager = spec.scheduling.mode == SchedulingMode::NodeSelector;
        let is_installed = nodes.iter().any(|state| state.phase == Phase::Installed);
        let is_settled =
            nodes.iter().all(|state| matches!(state.phase, Phase::Installed | Phase::Ineligible));
        let own_class =
            |name: &Name| runtime.own_classes.iter().find(|own| *name == own.name.as_str());
        for class in &spec.classes {
            let present_handler = own_class(&class.name).and_then(|own| own.handler.parse().ok());
            if is_eager && nodes.iter().any(|state| runtime.keeps_unselected(state.node, class)) {
                self.unmoved.extend(class.names());
            }
            // An edit that brings a conflict, or drops the finalizer as `kubectl replace` does,
            // must not take a working class from every node. So the class stays under its present
            // handler, and gets no new RuntimeClass meanwhile.
            if !runtime.has_finalizer || runtime.conflict.classes.contains(&class.name) {
                if let Some(handler) = present_handler {
                    self.withheld.extend(class.names().filter(|name| own_class(name).is_none()));
                    self.served.push(ServedClass { class, handler });
                }
                continue;
            }
            let is_proven = nodes.iter().any(|state| runtime.serves(state.node, class.handler()));
            let is_missing =
                class.names().all(|name| present.iter().all(|other| *name != other.name));
            // A class that no node can have is created once the rest is installed, or it would
            // never appear. Its pods then wait for a node.
            let is_idle = class.is_narrowed() && is_installed && (is_missing || is_settled);
            let handler = if is_proven || is_idle || is_eager && is_missing {
                Some(class.handler().clone())
            } else {
                present_handler
            };
            if let Some(handler) = handler {
                if class.adopt {
                    self.adopted.extend(class.names());
                }
                self.served.push(ServedClass { class, handler });
            }
        }
    }

    /// Keeps the RuntimeClasses that are no longer served, for as long as pods may need them.
    fn retain_dropped(&mut self, fleet: &RuntimeOnFleet<'_, '_>) {
        let RuntimeOnFleet { runtime, awaited: nodes, .. } = fleet;
        // A node that has installed the spec has only the spec's handlers, so only the other nodes
        // can run the pods of a dropped class.
        let may_have_pods = nodes.iter().any(|state| {
            let is_unsettled = runtime.spec.is_none() || state.phase != Phase::Installed;
            state.assignment.is_some() && is_unsettled || state.unreadable.is_some()
        });
        for class in &runtime.own_classes {
            let mut names = self.served.iter().flat_map(|served| served.class.names());
            if names.any(|name| *name == class.name.as_str()) {
                continue;
            }
            // If only a name was dropped and its handler stays, no node has to change. The
            // RuntimeClass must still outlast its pods, because the kubelet looks it up for each
            // new sandbox, as after a reboot.
            let is_renamed =
                self.served.iter().any(|served| served.handler == class.handler.as_str());
            let may_use_class = |node: &Node<'_>| {
                let mut pods = node.known_pods().iter();
                node.pods.is_none() || pods.any(|pod| pod.class.as_ref() == Some(&class.name))
            };
            let mut readable = nodes
                .iter()
                .filter(|state| state.assignment.is_some() && state.node.unreadable.is_empty());
            let awaits_pods = is_renamed && readable.any(|state| may_use_class(state.node));
            self.awaits_pods |= awaits_pods;
            if (awaits_pods || may_have_pods && !is_renamed)
                && let Ok(name) = class.name.parse()
            {
                self.retained.push(name);
            }
        }
    }
}
