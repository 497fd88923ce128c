//! Proves whole runtimes: their modules, devices, snapshotters and handlers.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use camino::Utf8PathBuf;
use shimwright_api::{Handler, HandlerProof, Name, Payload};
use shimwright_node_plan::Change;
use shimwright_node_plan::placement::Placement;
use shimwright_node_plan::record::Record;

use super::kernel::{prove_devices, prove_modules};
use super::leftover_pods::{clear_probes, withdraw_probes};
use super::pods::prove_with_pods;
use super::prover::Prover;
use super::services::{prove_services, run_checks};
use super::settings::{prove_host_files, prove_node_modules, prove_sysctls};
use super::subject::{Depth, PodProof, ProofSubject};
use crate::check::trial::proof::SideProof;
use crate::interface::error::Error;
use crate::node::context::Node;

/// What a proof covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// The runtimes' own handlers.
    Classes,
    /// The node's default handler.
    DefaultHandler,
    /// The runtimes' handlers and the default one.
    Node,
}

/// What a proof has shown.
#[derive(Debug, Clone, Default)]
pub(crate) struct Proofs {
    classes: BTreeMap<Name, Vec<HandlerProof>>,
    default_handler: Option<HandlerProof>,
}

impl Proofs {
    /// The proofs of one runtime's handlers, and that of the default handler.
    pub(crate) fn of(&self, runtime: &Name) -> Vec<HandlerProof> {
        let classes = self.classes.get(runtime).into_iter().flatten();
        classes.chain(&self.default_handler).cloned().collect()
    }
}

/// A class of one of the runtimes, with the shim or OCI runtime that it names.
struct ClassToProve<'a> {
    runtime: &'a Name,
    handler: &'a Handler,
    binary: Option<Utf8PathBuf>,
}

/// Proves the runtimes of `changes`, except those that wait for a person to restart the node.
pub(crate) async fn prove_changes(
    node: &Node,
    record: &Record,
    changes: &[&Change],
    depth: Depth,
    scope: Scope,
) -> Result<Proofs, Error> {
    let names = changes.iter().map(|change| change.name());
    let names = Vec::from_iter(names.filter(|name| !record.unproven.contains_key(*name)));
    prove_runtimes(node, record, &names, depth, scope).await
}

/// Proves the runtimes that `record` has under `names`. A name that it lacks, as after a removal,
/// is skipped. After a failure, no probe is left running.
pub(crate) async fn prove_runtimes(
    node: &Node,
    record: &Record,
    names: &[&Name],
    depth: Depth,
    scope: Scope,
) -> Result<Proofs, Error> {
    let proofs = run_proofs(node, record, names, depth, scope).await;
    if let (Err(_), Depth::Pod, Some(socket)) = (&proofs, depth, node.socket()) {
        withdraw_probes(node.settings.probe_pods.as_deref()).await;
        clear_probes(&node.root, socket).await;
    }
    proofs
}

async fn run_proofs(
    node: &Node,
    record: &Record,
    names: &[&Name],
    depth: Depth,
    scope: Scope,
) -> Result<Proofs, Error> {
    let mut proofs = Proofs::default();
    let Some(socket) = node.socket() else { return Ok(proofs) };
    // Kernel modules may go on a machine that has no container runtime at all.
    let proves_default = scope != Scope::Classes && node.root.exists(&socket.0);
    // A probe of the default handler is requested in the name of the first runtime.
    let with_default = if proves_default { names.first() } else { None };
    let with_classes: &[&Name] = if scope == Scope::DefaultHandler { &[] } else { names };
    let mut classes = Vec::new();
    let mut snapshotters = BTreeSet::new();
    let mut wanted_default = None;
    for name in with_classes {
        let Some(payload) = record.runtimes.get(*name) else { continue };
        let placement = node.place(record, name, payload)?;
        prove_on_node(node, record, name, payload, &placement, depth).await?;
        snapshotters.extend(payload.snapshotters.iter().map(|snapshotter| &snapshotter.name));
        snapshotters.extend(payload.default_snapshotter());
        wanted_default = wanted_default.or(payload.default_handler());
        for handler in &payload.handlers {
            snapshotters.extend(&handler.containerd.snapshotter);
            classes.push(ClassToProve {
                runtime: name,
                handler,
                binary: placement.binary(handler),
            });
        }
    }
    if classes.is_empty() && snapshotters.is_empty() && with_default.is_none() {
        return Ok(proofs);
    }
    let prover = Prover::connect(node, socket).await?;
    for snapshotter in snapshotters {
        prover.prove_snapshotter(snapshotter).await?;
    }
    if let Some(handler) = wanted_default {
        prover.prove_default(&handler.name)?;
    }
    let mut subjects = Vec::new();
    if let Some(runtime) = with_default {
        let all_classes = record.runtimes.values().flat_map(|payload| &payload.handlers);
        subjects.push(prover.default_handler(runtime, all_classes, depth));
    }
    for ClassToProve { runtime, handler, binary } in classes {
        subjects.push(prover.class(runtime, handler, binary, depth)?);
    }
    for (subject, proof) in subjects.iter().zip(prove_subjects(&prover, &subjects).await?) {
        match subject.handler {
            Some(_) => proofs.classes.entry(subject.runtime.clone()).or_default().push(proof),
            None => proofs.default_handler = Some(proof),
        }
    }
    Ok(proofs)
}

/// Proves the parts of a payload that do not go through the daemon.
async fn prove_on_node(
    node: &Node,
    record: &Record,
    name: &Name,
    payload: &Payload,
    placement: &Placement,
    depth: Depth,
) -> Result<(), Error> {
    // Every field is named, so that a new one's proof cannot be forgotten.
    let Payload {
        // These are proven below.
        kernel_modules: _,
        modules_from_node: _,
        blocked_modules: _,
        sysctls: _,
        host_files: _,
        device_plugin: _,
        services: _,
        checks: _,
        // The rehearsal, the restart and the proofs through the daemon show these.
        handlers: _,
        snapshotters: _,
        containerd: _,
        crio: _,
        runtime_log_level: _,
        replace_containerd: _,
        defaults_withdrawn: _,
        // These are proven by what runs from them.
        artifacts: _,
        files: _,
        links: _,
        debug: _,
        // These leave nothing on the node that could be proven.
        requires: _,
        hooks: _,
        unselected: _,
        unmet: _,
    } = payload;
    prove_modules(node, record, name, payload)?;
    prove_node_modules(&node.root, payload).await?;
    prove_sysctls(&node.root, payload)?;
    prove_host_files(&node.root, record, name)?;
    prove_devices(node, placement, payload).await?;
    prove_services(node, record, name, payload).await?;
    run_checks(node, placement, payload, depth).await
}

/// Returns one proof for each subject, in order. A subject that gets no Pod is proven without the
/// kubelet.
async fn prove_subjects(
    prover: &Prover<'_>,
    subjects: &[ProofSubject<'_>],
) -> Result<Vec<HandlerProof>, Error> {
    let mut of_pods = Vec::new();
    if let Some(pods) = &prover.node.settings.probe_pods {
        let with_pod = subjects.iter().filter(|subject| subject.depth == Depth::Pod);
        of_pods = prove_with_pods(prover, pods.as_ref(), &Vec::from_iter(with_pod)).await?;
    }
    let mut of_pods = of_pods.into_iter();
    let prove_the_rest = async |side: &mut SideProof<'_>| {
        let mut proofs = Vec::new();
        for subject in subjects {
            let of_pod = if subject.depth == Depth::Pod { of_pods.next() } else { None };
            proofs.push(match of_pod.unwrap_or(PodProof::NoPod(None)) {
                PodProof::Proven(proof) => proof,
                PodProof::NoPod(why_no_pod) => {
                    let mut proof = subject.prove_to_the_side(side).await?;
                    proof.message = why_no_pod.or(proof.message);
                    proof
                }
            });
        }
        Ok(proofs)
    };
    SideProof::lend(prover.node, prover.socket, &prover.daemon, prove_the_rest).await
}
