//! Finds runtimes that claim the same class, handler, link, snapshotter, resource or module, or that
//! want one setting at two values. The one that has it already wins.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use shimwright_api::{Assignment, Name, Payload, Revision};
use shimwright_node_plan::demands;

use crate::fleet::input::node::Node;
use crate::fleet::input::present_class::PresentClass;
use crate::fleet::input::runtime::Runtime;
use crate::fleet::state::exposure::exposure;

/// What a runtime claims and cannot have.
#[derive(Debug, Clone, Default)]
pub(crate) struct Conflict {
    pub(crate) classes: Vec<Name>,
    /// The first conflict, in words.
    pub(crate) message: Option<String>,
    /// Whether the runtime names a Secret that it may not have. None of its Jobs starts then.
    pub(crate) exposes_secret: bool,
}

/// Something that only one runtime can own.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Claim<'a> {
    Class(&'a str),
    Handler(&'a str),
    Link(&'a str),
    Snapshotter(&'a str),
    Resource(&'a str),
    /// The name is as the kernel spells it, since `a-b` and `a_b` are one module.
    Module(String),
}

/// The claims that only one runtime can make on a node, though another may make them on other
/// nodes.
pub(super) fn local_claims(payload: &Payload) -> impl Iterator<Item = Claim<'_>> {
    let links = payload.links.iter().map(|link| Claim::Link(link.path.as_str()));
    let snapshotters = payload
        .snapshotters
        .iter()
        .map(|snapshotter| Claim::Snapshotter(snapshotter.name.as_str()));
    let resource =
        payload.device_plugin.iter().map(|plugin| Claim::Resource(plugin.resource.as_str()));
    let modules = payload.kernel_modules.iter().flat_map(|set| &set.load);
    links
        .chain(snapshotters)
        .chain(resource)
        .chain(modules.map(|module| Claim::Module(module.name.in_kernel())))
}

/// The first assignment of each runtime's each payload. Thousands of nodes share a few payloads.
fn distinct_assignments<'a>(nodes: &[Node<'a>]) -> Vec<&'a Assignment> {
    let mut seen = BTreeSet::new();
    let mut distinct = Vec::new();
    for assignment in nodes.iter().flat_map(Node::assignments) {
        if seen.insert((Arc::as_ptr(&assignment.payload), &assignment.name)) {
            distinct.push(assignment);
        }
    }
    distinct
}

/// The local claims that several runtimes make, on whichever nodes. Only these can be in conflict.
fn shared_claims<'a>(runtimes: &'a [Runtime], assigned: &[&'a Assignment]) -> BTreeSet<Claim<'a>> {
    let asked =
        runtimes.iter().filter_map(|runtime| Some((&runtime.name, &runtime.target()?.payload)));
    let given = assigned.iter().copied().map(|assignment| (&assignment.name, &*assignment.payload));
    let mut makers: BTreeMap<Claim<'a>, BTreeSet<&Name>> = BTreeMap::new();
    for (name, payload) in asked.chain(given) {
        for claim in local_claims(payload) {
            makers.entry(claim).or_default().insert(name);
        }
    }
    makers.retain(|_, names| names.len() > 1);
    makers.into_keys().collect()
}

/// A runtime that is on a node, or is about to be.
struct Contender<'a> {
    name: &'a Name,
    revision: &'a Revision,
    payload: &'a Payload,
}

/// The contenders for a node, in order of precedence: first the runtimes that are assigned to it,
/// and then those of `earlier` that select it.
fn contenders<'a>(
    node: &'a Node<'a>,
    earlier: &'a [&'a Runtime],
) -> impl Iterator<Item = Contender<'a>> {
    let incumbents = node.assignments().iter().map(|assignment| Contender {
        name: &assignment.name,
        revision: &assignment.revision,
        payload: &assignment.payload,
    });
    let rivals = earlier.iter().copied().filter_map(move |rival| {
        let target = rival.target()?;
        node.is_selected_by(rival.spec()?).then_some(Contender {
            name: &rival.name,
            revision: &target.revision,
            payload: &target.payload,
        })
    });
    incumbents.chain(rivals)
}

/// Describes the first node on which another runtime holds one of this runtime's claims. `earlier`
/// are the runtimes that go before this one, and have no conflict themselves.
fn local_conflict(
    runtime: &Runtime,
    earlier: &[&Runtime],
    nodes: &[Node<'_>],
    shared: &BTreeSet<Claim<'_>>,
) -> Option<String> {
    let spec = runtime.live_spec()?;
    let claims = local_claims(&runtime.target()?.payload).filter(|claim| shared.contains(claim));
    for claim in BTreeSet::from_iter(claims) {
        let makes_it = |payload: &Payload| local_claims(payload).any(|other| other == claim);
        for node in nodes.iter().filter(|node| node.is_selected_by(spec)) {
            if let Some(holder) = contenders(node, earlier).find(|other| makes_it(other.payload))
                && *holder.name != runtime.name
            {
                return Some(format!(
                    "on {}, {}, or keep their nodes apart",
                    node.name,
                    describe(&claim, Some(holder.name.as_str()))
                ));
            }
        }
    }
    None
}

/// Describes the first node on which another runtime wants one of this runtime's settings at
/// another value. `earlier` is as for [`local_conflict`].
fn clash(runtime: &Runtime, earlier: &[&Runtime], nodes: &[Node<'_>]) -> Option<String> {
    let spec = runtime.live_spec()?;
    let target = runtime.target()?;
    let ours = demands::of(&target.payload);
    if ours.is_empty() {
        return None;
    }
    // Thousands of nodes share a few revisions, so each revision is compared only once.
    let mut clashes: BTreeMap<&Revision, Option<&str>> = BTreeMap::new();
    for node in nodes.iter().filter(|node| node.is_selected_by(spec)) {
        let is_ours = |assignment: &Assignment| {
            assignment.name == runtime.name && assignment.revision == target.revision
        };
        if node.assignments().iter().any(is_ours) {
            continue;
        }
        for other in contenders(node, earlier).filter(|other| *other.name != runtime.name) {
            let find = || demands::first_clash(&ours, &demands::of(other.payload));
            if let Some(subject) = clashes.entry(other.revision).or_insert_with(find) {
                return Some(format!(
                    "on {}, the NodeRuntimes {} and {} want {subject} at two values; make them agree, or keep their nodes apart",
                    node.name, other.name, runtime.name
                ));
            }
        }
    }
    None
}

/// Gives every runtime's conflict, which is empty where there is none.
pub(crate) fn conflicts(
    runtimes: &[Runtime],
    nodes: &[Node<'_>],
    present: &[PresentClass<'_>],
) -> BTreeMap<Name, Conflict> {
    let mut holders: BTreeMap<_, _> =
        present.iter().map(|class| (Claim::Class(class.name), class.owner)).collect();
    let assigned = distinct_assignments(nodes);
    let shared = shared_claims(runtimes, &assigned);
    for assignment in assigned {
        for handler in assignment.payload.handlers.iter().filter(|handler| handler.is_installed()) {
            holders
                .entry(Claim::Handler(handler.name.as_str()))
                .or_insert(Some(assignment.name.as_str()));
        }
    }
    let mut conflicts = BTreeMap::new();
    let mut unopposed = Vec::new();
    for runtime in runtimes {
        let claimant = Some(runtime.name.as_str());
        let message = exposure(runtime, runtimes);
        let mut conflict =
            Conflict { classes: Vec::new(), exposes_secret: message.is_some(), message };
        let mut claimed = Vec::new();
        for class in runtime.live_spec().map_or(&[][..], |spec| &spec.classes) {
            let handler =
                class.existing.is_none().then(|| Claim::Handler(class.handler().as_str()));
            for claim in class.names().map(|name| Claim::Class(name.as_str())).chain(handler) {
                match holders.get(&claim) {
                    Some(holder) if class.adopt && yields(&claim, *holder, runtimes) => {
                        claimed.push(claim)
                    }
                    Some(holder) if *holder != claimant => {
                        conflict.classes.push(class.name.clone());
                        conflict.message.get_or_insert_with(|| describe(&claim, *holder));
                    }
                    _ => claimed.push(claim),
                }
            }
        }
        conflict.message = conflict
            .message
            .or_else(|| local_conflict(runtime, &unopposed, nodes, &shared))
            .or_else(|| clash(runtime, &unopposed, nodes));
        if conflict.message.is_none() {
            if runtime.deleted.is_none() {
                unopposed.push(runtime);
            }
            // A claim that another runtime holds stays with it, so that it serves an adopted class
            // until the adopter has taken the RuntimeClass over.
            for claim in claimed {
                let holder = holders.entry(claim).or_insert(None);
                *holder = holder.or(claimant);
            }
        }
        conflicts.insert(runtime.name.clone(), conflict);
    }
    conflicts
}

/// Whether a holder gives up a claim to an adopter. A class is given up unless its holder would
/// adopt it back. A handler never is, since it runs one runtime's files.
fn yields(claim: &Claim<'_>, holder: Option<&str>, runtimes: &[Runtime]) -> bool {
    let Claim::Class(name) = *claim else { return false };
    let holder = runtimes.iter().find(|runtime| Some(runtime.name.as_str()) == holder);
    let Some(spec) = holder.and_then(Runtime::live_spec) else { return true };
    !spec.classes.iter().any(|class| class.adopt && class.names().any(|other| *other == name))
}

/// What is claimed, in words.
pub(super) fn subject(claim: &Claim<'_>) -> String {
    match claim {
        Claim::Class(name) => format!("the RuntimeClass {name}"),
        Claim::Handler(name) => format!("the handler {name}"),
        Claim::Link(path) => format!("the link {path}"),
        Claim::Snapshotter(name) => format!("the snapshotter {name}"),
        Claim::Resource(name) => format!("the resource {name}"),
        Claim::Module(name) => format!("the module {name}"),
    }
}

/// How to end a conflict between two NodeRuntimes over the claim.
pub(super) fn advice(claim: &Claim<'_>) -> &'static str {
    match claim {
        Claim::Class(_) | Claim::Snapshotter(_) | Claim::Resource(_) => "choose another name",
        Claim::Handler(_) => "give the class another `handler`",
        Claim::Link(_) => "take it out of the `links` of one of the two",
        Claim::Module(_) => "load it in only one of the two",
    }
}

fn describe(claim: &Claim<'_>, holder: Option<&str>) -> String {
    let what = subject(claim);
    match holder {
        Some(holder) => format!("{what} belongs to the NodeRuntime {holder}; {}", advice(claim)),
        None => {
            format!(
                "{what} exists, and is not Shimwright's; set `adopt`, delete it, or choose another name"
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_name_is_not_advised_for_a_link_or_a_module() {
        assert_eq!(
            describe(&Claim::Link("/usr/local/bin/runsc"), Some("gvisor")),
            "the link /usr/local/bin/runsc belongs to the NodeRuntime gvisor; take it out of the `links` of one of the two"
        );
        assert_eq!(
            describe(&Claim::Module("sfc".to_owned()), Some("onload")),
            "the module sfc belongs to the NodeRuntime onload; load it in only one of the two"
        );
    }
}
