//! Which RuntimeClasses a runtime should have now.

use shimwright_api::{Class, Name, Phase};

use super::standing::Subject;
use super::{Node, PresentClass};

/// The RuntimeClasses that a runtime should have now. Any other of its own is to be deleted.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Classes<'a> {
    /// Each class that a node has proven, with the handler that it has for now.
    pub served: Vec<(&'a Class, Name)>,
    /// Classes that are to stay as they are, since pods may still run under them.
    pub retained: Vec<Name>,
}

impl<'a> Classes<'a> {
    pub(super) fn of(
        subject: &Subject<'a>,
        nodes: &[Node<'_>],
        present: &[PresentClass<'_>],
    ) -> Self {
        let written =
            subject.spec.filter(|_| !subject.leaving).map_or(&[][..], |it| &it.written.classes);
        let mut classes = Self::default();
        for class in written.iter().filter(|it| !subject.conflict.classes.contains(&it.name)) {
            let proven = nodes.iter().any(|node| subject.serves(node, class.handler()));
            let so_far = subject
                .own(present)
                .find(|it| class.name == it.name)
                .and_then(|it| it.handler.parse().ok());
            let handler = if proven { Some(class.handler().clone()) } else { so_far };
            classes.served.extend(handler.map(|handler| (class, handler)));
        }
        for class in subject.own(present) {
            let is_served =
                classes.served.iter().flat_map(|(it, _)| it.names()).any(|it| *it == class.name);
            // A node that has installed the spec has no handler but the spec's.
            let on_node = |node: &Node<'_>| {
                subject.assignment(node).is_some()
                    && (subject.spec.is_none() || subject.phase(node).0 != Phase::Installed)
            };
            // A name that was dropped from a handler that stays has nothing to wait for.
            let renamed = classes.served.iter().any(|(_, handler)| *handler == class.handler);
            if !is_served && !renamed && nodes.iter().any(on_node) {
                classes.retained.extend(class.name.parse());
            }
        }
        classes
    }
}
