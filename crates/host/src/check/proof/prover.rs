//! The live daemon, and what it has loaded of each handler that is to be proven.

use std::time::Duration;

use camino::Utf8PathBuf;
use shimwright_api::{Handler, Name, Probe};
use shimwright_node_plan::proof::{Ability, Depth, ProofSubject};
use shimwright_node_plan::record::Record;
use tokio::time::{Instant, sleep};

use crate::interface::cause::in_context;
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::observe::handlers::ability::ability_of;
use crate::observe::handlers::loaded::Handlers;
use crate::sys::manager::ASK_DAEMON_EVERY;
use crate::sys::socket::Socket;

/// How long to wait for containerd to reach a restarted snapshotter. containerd dials again only
/// after a pause of up to 3 s.
const REDIAL: Duration = Duration::from_secs(6);

/// What every step of a proof needs: the node, and a connection to its daemon.
pub(super) struct Prover<'a> {
    pub(super) node: &'a Node,
    pub(super) socket: &'a Socket,
    pub(super) daemon: Handlers,
}

impl<'a> Prover<'a> {
    pub(super) async fn connect(node: &'a Node, socket: &'a Socket) -> Result<Self, Error> {
        Ok(Self { node, socket, daemon: Handlers::ask(node, socket).await? })
    }

    /// Fails unless containerd can use the snapshotter.
    pub(super) async fn prove_snapshotter(&self, name: &Name) -> Result<(), Error> {
        let deadline = Instant::now() + REDIAL;
        while self.daemon.is_containerd()
            && let Err(cause) = self.daemon.client.try_snapshotter(name.as_str()).await
        {
            if Instant::now() > deadline || !matches!(cause, shimwright_cri::Error::Unavailable(..))
            {
                return Err(Error::Snapshotter(
                    name.clone(),
                    in_context("does not serve containerd", cause),
                ));
            }
            sleep(ASK_DAEMON_EVERY).await;
        }
        Ok(())
    }

    /// Fails unless the daemon has `handler` as its default.
    pub(super) fn prove_default(&self, handler: &Name) -> Result<(), Error> {
        if self.daemon.default == handler.as_str() {
            return Ok(());
        }
        let cause = format!("the daemon still has {} as its default", self.daemon.default);
        Err(Error::Proof(handler.to_string(), cause.into()))
    }

    /// The subject for a class's handler. Fails if the daemon has not loaded that handler.
    pub(super) fn class<'s>(
        &self,
        runtime: &'s Name,
        handler: &'s Handler,
        binary: Option<Utf8PathBuf>,
        depth: Depth,
    ) -> Result<ProofSubject<'s>, Error> {
        let name = handler.name.as_str();
        if !self.daemon.status.lists(name, binary.as_ref().map(|path| path.as_str())) {
            let listed: Vec<_> = self.daemon.status.handlers.keys().map(String::as_str).collect();
            let advice = if binary.is_none() { "; set `handler` to one of those" } else { "" };
            let cause =
                format!("the daemon has not loaded it, and has {}{advice}", listed.join(", "));
            return Err(Error::Proof(name.to_owned(), cause.into()));
        }
        let depth = depth.for_class(handler, self.daemon.is_containerd());
        let ability = self.ability(name, depth);
        let probe = handler.probe.clone();
        Ok(ProofSubject { runtime, handler: Some(&handler.name), binary, depth, ability, probe })
    }

    /// The subject for the node's default handler, which is proven in the name of `runtime`.
    pub(super) fn default_handler<'s>(
        &self,
        runtime: &'s Name,
        record: &Record,
        depth: Depth,
    ) -> ProofSubject<'s> {
        let name = self.daemon.default.as_str();
        let depth = depth.for_default_handler(record, name, self.daemon.is_containerd());
        let ability = self.ability(name, depth);
        ProofSubject {
            runtime,
            handler: None,
            binary: None,
            depth,
            ability,
            probe: Probe::default(),
        }
    }

    /// What a probe can do under `handler`. Finding out may read a shim's file, so a mere listing
    /// skips that.
    fn ability(&self, handler: &str, depth: Depth) -> Ability {
        if depth == Depth::Listed {
            return Ability::Exec;
        }
        let launch = self.daemon.launches.get(handler);
        launch.map_or(Ability::Exec, |launch| ability_of(&self.node.root, launch))
    }
}
