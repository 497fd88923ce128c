//! Proves whole runtimes: their modules, devices, snapshotters and handlers.

use std::collections::{BTreeMap, BTreeSet};

use shimwright_api::{HandlerProof, Name};

use super::{Depth, Prover};
use crate::record::Record;
use crate::{Error, Host, probes};

/// What a proof covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// The runtimes' own handlers.
    Classes,
    /// The node's default handler.
    DefaultHandler,
    /// Both.
    Node,
}

/// What a proof has shown.
#[derive(Debug, Clone, Default)]
pub(crate) struct Proofs {
    classes: BTreeMap<Name, Vec<HandlerProof>>,
    default_handler: Option<HandlerProof>,
}

impl Proofs {
    /// All of it that bears on one runtime.
    pub(crate) fn of(&self, runtime: &Name) -> Vec<HandlerProof> {
        let classes = self.classes.get(runtime).into_iter().flatten();
        classes.chain(&self.default_handler).cloned().collect()
    }
}

impl Host {
    /// Proves what `record` has under `names`. A name that it lacks, as after a removal, adds
    /// nothing. After a failure, no probe is left running.
    pub(crate) async fn prove(
        &self,
        record: &Record,
        names: &[&Name],
        depth: Depth,
        scope: Scope,
    ) -> Result<Proofs, Error> {
        let proofs = self.run_proofs(record, names, depth, scope).await;
        if let (Err(_), Depth::Pod, Some(socket)) = (&proofs, depth, &self.socket) {
            probes::withdraw(self.settings.probe_pods.as_deref()).await;
            probes::clear(&self.root, socket).await;
        }
        proofs
    }

    async fn run_proofs(
        &self,
        record: &Record,
        names: &[&Name],
        depth: Depth,
        scope: Scope,
    ) -> Result<Proofs, Error> {
        let mut proofs = Proofs::default();
        let Some(socket) = &self.socket else { return Ok(proofs) };
        // Kernel modules may go on a machine that has no container runtime at all.
        let with_default =
            names.first().filter(|_| scope != Scope::Classes && self.root.exists(&socket.0));
        let (mut classes, mut snapshotters) = (Vec::new(), BTreeSet::new());
        for name in names.iter().filter(|_| scope != Scope::DefaultHandler) {
            let Some(payload) = record.runtimes.get(*name) else { continue };
            let placement = self.place(record, name, payload)?;
            self.prove_modules(record, name, payload)?;
            self.prove_devices(&placement, payload).await?;
            snapshotters.extend(payload.snapshotters.iter().map(|snapshotter| &snapshotter.name));
            for handler in &payload.handlers {
                snapshotters.extend(&handler.containerd.snapshotter);
                classes.push((*name, handler, placement.binary(handler)));
            }
        }
        if classes.is_empty() && snapshotters.is_empty() && with_default.is_none() {
            return Ok(proofs);
        }
        let prover = Prover::connect(self, socket).await?;
        for snapshotter in snapshotters {
            prover.prove_snapshotter(snapshotter).await?;
        }
        let mut subjects = Vec::new();
        if let Some(runtime) = with_default {
            let all_classes = record.runtimes.values().flat_map(|payload| &payload.handlers);
            subjects.push(prover.default_handler(runtime, all_classes, depth));
        }
        for (runtime, handler, binary) in classes {
            subjects.push(prover.class(runtime, handler, binary, depth)?);
        }
        for (subject, proof) in subjects.iter().zip(prover.prove(&subjects).await?) {
            match subject.handler {
                Some(_) => proofs.classes.entry(subject.runtime.clone()).or_default().push(proof),
                None => proofs.default_handler = Some(proof),
            }
        }
        Ok(proofs)
    }
}
