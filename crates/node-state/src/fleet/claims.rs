//! Two claims on one class, handler, link, snapshotter, resource or module: the incumbent wins.

use std::collections::BTreeMap;

use shimwright_api::{Name, Payload};

use super::{Node, PresentClass, Runtime};

/// What a runtime claims and cannot have.
#[derive(Debug, Clone, Default)]
pub(super) struct Conflict {
    pub(super) classes: Vec<Name>,
    /// The first conflict, in words.
    pub(super) message: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim<'a> {
    Class(&'a str),
    Handler(&'a str),
    Link(&'a str),
    Snapshotter(&'a str),
    Resource(&'a str),
    Module(&'a str),
}

/// What only one runtime can have on a node, and another can have on the next.
fn local_claims(payload: &Payload) -> impl Iterator<Item = Claim<'_>> {
    let links = payload.links.iter().map(|it| Claim::Link(it.path.as_str()));
    let snapshotters = payload.snapshotters.iter().map(|it| Claim::Snapshotter(it.name.as_str()));
    let resource = payload.device_plugin.iter().map(|it| Claim::Resource(it.resource.as_str()));
    let modules = payload.kernel_modules.iter().flat_map(|it| &it.load);
    links
        .chain(snapshotters)
        .chain(resource)
        .chain(modules.map(|it| Claim::Module(it.name.as_str())))
}

/// `earlier` are the runtimes that go before it, and have no conflict themselves.
fn local_conflict(runtime: &Runtime, earlier: &[&Runtime], nodes: &[Node<'_>]) -> Option<String> {
    let (spec, release) = runtime.spec.as_ref().ok().filter(|_| runtime.deleted.is_none())?;
    for claim in std::collections::BTreeSet::from_iter(local_claims(&release.payload)) {
        let makes_it = |payload: &Payload| local_claims(payload).any(|it| it == claim);
        for node in nodes.iter().filter(|it| it.is_selected_by(spec)) {
            let incumbent =
                node.assignments().iter().find(|it| makes_it(&it.payload)).map(|it| &it.name);
            let is_rival = |it: &&&Runtime| {
                it.spec
                    .as_ref()
                    .is_ok_and(|it| makes_it(&it.1.payload) && node.is_selected_by(&it.0))
            };
            let holder = incumbent.or_else(|| earlier.iter().find(is_rival).map(|it| &it.name));
            if let Some(holder) = holder.filter(|it| **it != runtime.name) {
                return Some(format!(
                    "on {}, {}, or keep their nodes apart",
                    node.name,
                    describe(claim, Some(holder.as_str()))
                ));
            }
        }
    }
    None
}

/// One for each runtime, in order.
pub(super) fn conflicts(
    runtimes: &[Runtime],
    nodes: &[Node<'_>],
    present: &[PresentClass<'_>],
) -> Vec<Conflict> {
    let mut holders: BTreeMap<_, _> =
        present.iter().map(|it| (Claim::Class(it.name), it.owner)).collect();
    for assignment in nodes.iter().flat_map(Node::assignments) {
        for handler in assignment.payload.handlers.iter().filter(|it| it.is_installed()) {
            holders
                .entry(Claim::Handler(handler.name.as_str()))
                .or_insert(Some(assignment.name.as_str()));
        }
    }
    let (mut conflicts, mut unopposed) = (Vec::new(), Vec::new());
    for runtime in runtimes {
        let claimant = Some(runtime.name.as_str());
        let (mut conflict, mut claimed) = (Conflict::default(), Vec::new());
        for class in
            runtime.spec.iter().filter(|_| runtime.deleted.is_none()).flat_map(|it| &it.0.classes)
        {
            let handler =
                class.existing.is_none().then(|| Claim::Handler(class.handler().as_str()));
            for claim in class.names().map(|name| Claim::Class(name.as_str())).chain(handler) {
                match holders.get(&claim) {
                    Some(holder) if class.adopt && yields(claim, *holder, runtimes) => {
                        claimed.push((claim, claimant))
                    }
                    Some(holder) if *holder != claimant => {
                        conflict.classes.push(class.name.clone());
                        conflict.message.get_or_insert_with(|| describe(claim, *holder));
                    }
                    _ => claimed.push((claim, claimant)),
                }
            }
        }
        conflict.message = conflict.message.or_else(|| local_conflict(runtime, &unopposed, nodes));
        if conflict.message.is_none() {
            unopposed.extend(runtime.deleted.is_none().then_some(runtime));
            // An incumbent keeps serving a class until its adopter has taken it.
            let is_unheld =
                |(claim, _): &(Claim<'_>, _)| holders.get(claim).is_none_or(Option::is_none);
            holders.extend(claimed.into_iter().filter(is_unheld).collect::<Vec<_>>());
        }
        conflicts.push(conflict);
    }
    conflicts
}

/// A class can be adopted unless its holder would adopt it back. A handler has one runtime's files.
fn yields(claim: Claim<'_>, holder: Option<&str>, runtimes: &[Runtime]) -> bool {
    let Claim::Class(name) = claim else { return false };
    let holders =
        runtimes.iter().filter(|it| Some(it.name.as_str()) == holder && it.deleted.is_none());
    let mut classes = holders.flat_map(|it| &it.spec).flat_map(|it| &it.0.classes);
    !classes.any(|class| class.adopt && class.names().any(|it| *it == name))
}

fn describe(claim: Claim<'_>, holder: Option<&str>) -> String {
    let what = match claim {
        Claim::Class(name) => format!("the RuntimeClass {name}"),
        Claim::Handler(name) => format!("the handler {name}"),
        Claim::Link(path) => format!("the link {path}"),
        Claim::Snapshotter(name) => format!("the snapshotter {name}"),
        Claim::Resource(name) => format!("the resource {name}"),
        Claim::Module(name) => format!("the module {name}"),
    };
    match holder {
        Some(holder) => format!("{what} belongs to the NodeRuntime {holder}; choose another name"),
        None => {
            format!(
                "{what} exists, and is not Shimwright's; set `adopt`, delete it, or choose another name"
            )
        }
    }
}
