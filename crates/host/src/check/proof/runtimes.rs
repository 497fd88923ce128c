//! Proves whole runtimes: their modules, devices, snapshotters and handlers.

use std::collections::BTreeMap;

use camino::Utf8PathBuf;
use shimwright_api::{Handler, HandlerProof, Name, Payload};
use shimwright_node_plan::Change;
use shimwright_node_plan::placement::Placement;
use shimwright_node_plan::proof::pod::PodProof;
use shimwright_node_plan::proof::{Agenda, Depth, ProofSubject, Scope, provable_runtimes};
use shimwright_node_plan::record::Record;

use super::kernel::{prove_devices, prove_modules, prove_node_modules};
use super::leftover_pods::{clear_probes, withdraw_probes};
use super::pods::{prove_with_pods, pull_pause_image_for};
use super::prover::Prover;
use super::services::{prove_services, run_checks};
use super::settings::{prove_host_files, prove_sysctls};
use super::subject::prove_to_the_side;
use crate::check::trial::proof::SideProof;
use crate::interface::error::Error;
use crate::node::context::Node;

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
    let names = provable_runtimes(record, changes);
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
    let agenda = Agenda::new(record, names, scope, node.root.exists(&socket.0));
    let mut classes = Vec::new();
    for &(runtime, payload) in &agenda.runtimes {
        let placement = node.place(record, runtime, payload)?;
        node.transcript.note(runtime, "proving the runtime's settings, services and checks");
        prove_on_node(node, record, runtime, payload, &placement, depth).await?;
        for handler in &payload.handlers {
            classes.push(ClassToProve { runtime, handler, binary: placement.binary(handler) });
        }
    }
    if !agenda.needs_daemon() {
        return Ok(proofs);
    }
    let prover = Prover::connect(node, socket).await?;
    for snapshotter in &agenda.snapshotters {
        prover.prove_snapshotter(snapshotter).await?;
    }
    if let Some(handler) = agenda.wanted_default {
        prover.prove_default(handler)?;
    }
    let mut subjects = Vec::new();
    if let Some(runtime) = agenda.default_probed_by {
        subjects.push(prover.default_handler(runtime, record, depth));
    }
    for ClassToProve { runtime, handler, binary } in classes {
        let subject = prover.class(runtime, handler, binary, depth)?;
        if depth.pulls_pause_image_for(handler, prover.daemon.is_containerd()) {
            pull_pause_image_for(&prover, &subject).await;
        }
        subjects.push(subject);
    }
    for subject in &subjects {
        let handler = subject.handler.map_or(prover.daemon.default.as_str(), Name::as_str);
        node.transcript.note(subject.runtime, format!("proving the handler {handler}"));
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
        // The rehearsal, the restart and the proofs through the daemon show these. Mirrors are asked
        // only by the change that brings them.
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

/// Proves each subject, with a Pod where one can run and otherwise without the kubelet. Returns the
/// proofs in the same order.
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
                    let mut proof = prove_to_the_side(subject, side).await?;
                    proof.message = why_no_pod.or(proof.message);
                    proof
                }
            });
        }
        Ok(proofs)
    };
    SideProof::lend(prover.node, prover.socket, &prover.daemon, prove_the_rest).await
}
