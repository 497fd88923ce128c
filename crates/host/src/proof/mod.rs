//! Proves handlers on the live daemon: it lists them, and a Pod or a container runs under each.

mod container;
mod pace;
mod pods;
mod runtimes;

use std::time::Duration;

use camino::Utf8PathBuf;
use shimwright_api::{Handler, HandlerProof, Message, Name, Probe, ProofMethod};
use tokio::time::{Instant, sleep};

pub use self::pods::ProbePods;
pub(crate) use self::runtimes::{Proofs, Scope};
use crate::handlers::{Ability, Handlers};
use crate::service::ASK_EVERY;
use crate::socket::Socket;
use crate::trial::{Exec, SideProof};
use crate::{Error, Host};

const REDIAL: Duration = Duration::from_secs(6);

/// How much a proof shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Depth {
    /// The daemon lists each handler. It is enough for files that have passed before.
    Listed,
    /// A container runs outside Kubernetes.
    Container,
    /// A Pod runs or, with no cluster, a container.
    Pod,
}

/// A handler to prove.
struct Subject<'a> {
    runtime: &'a Name,
    /// `None` is the node's default.
    handler: Option<&'a Name>,
    /// The shim or OCI runtime that its class names.
    binary: Option<Utf8PathBuf>,
    depth: Depth,
    ability: Ability,
    probe: Probe,
}

impl Subject<'_> {
    fn failure(&self, cause: impl ToString) -> Error {
        match self.handler {
            Some(handler) => Error::Proof(handler.to_string(), cause.to_string()),
            None => Error::DefaultHandler(cause.to_string()),
        }
    }

    /// What can be shown without the kubelet.
    async fn prove_to_the_side(&self, side: &mut SideProof<'_>) -> Result<HandlerProof, Error> {
        let mut listing =
            HandlerProof::new(self.handler.cloned(), ProofMethod::Listing, Vec::new());
        let exec = match self.ability {
            _ if self.depth == Depth::Listed => return Ok(listing),
            Ability::Module => {
                listing.message = Some(Message::clipped("only a Pod can run a WebAssembly module"));
                return Ok(listing);
            }
            Ability::Exec if self.probe.image.is_none() => Exec::Try,
            Ability::Exec | Ability::StartOnly => Exec::Skip,
        };
        side.prove(self.handler, exec).await.map_err(|error| match error {
            Error::Proof(_, cause) => self.failure(cause),
            other => other,
        })
    }
}

struct Prover<'a> {
    host: &'a Host,
    socket: &'a Socket,
    daemon: Handlers,
}

/// What is known of a subject before any container runs to the side.
enum Standing {
    Proven(HandlerProof),
    /// With why it had no Pod, if it asked for one.
    Open(Option<Message>),
}

impl<'a> Prover<'a> {
    async fn connect(host: &'a Host, socket: &'a Socket) -> Result<Self, Error> {
        Ok(Self { host, socket, daemon: Handlers::ask(host, socket).await? })
    }

    /// containerd dials a snapshotter that was restarted again only after a pause of up to 3 s.
    async fn prove_snapshotter(&self, name: &Name) -> Result<(), Error> {
        let deadline = Instant::now() + REDIAL;
        while self.daemon.is_containerd()
            && let Err(cause) = self.daemon.client.try_snapshotter(name.as_str()).await
        {
            if Instant::now() > deadline || !cause.to_string().contains("connection") {
                return Err(Error::Snapshotter(
                    name.to_string(),
                    format!("does not serve containerd: {cause}"),
                ));
            }
            sleep(ASK_EVERY).await;
        }
        Ok(())
    }

    /// The handler of a class. It fails if the daemon has not loaded that.
    fn class<'s>(
        &self,
        runtime: &'s Name,
        handler: &'s Handler,
        binary: Option<Utf8PathBuf>,
        depth: Depth,
    ) -> Result<Subject<'s>, Error> {
        let name = handler.name.as_str();
        if !self.daemon.status.lists(name, binary.as_ref().map(|path| path.as_str())) {
            let listed: Vec<_> = self.daemon.status.handlers.keys().map(String::as_str).collect();
            let advice = if binary.is_none() { "; set `handler` to one of those" } else { "" };
            let cause =
                format!("the daemon has not loaded it, and has {}{advice}", listed.join(", "));
            return Err(Error::Proof(name.to_owned(), cause));
        }
        let depth = self.depth_of(handler, depth);
        let (ability, probe) = (self.ability(name, depth), handler.probe.clone());
        Ok(Subject { runtime, handler: Some(&handler.name), binary, depth, ability, probe })
    }

    /// The node's default handler. If it is one of `classes`, that says how far it is proven.
    fn default_handler<'s>(
        &self,
        runtime: &'s Name,
        mut classes: impl Iterator<Item = &'s Handler>,
        depth: Depth,
    ) -> Subject<'s> {
        let name = self.daemon.default.as_str();
        let class = classes.find(|class| class.name == name);
        let depth = class.map_or(depth, |class| self.depth_of(class, depth));
        let ability = self.ability(name, depth);
        Subject { runtime, handler: None, binary: None, depth, ability, probe: Probe::default() }
    }

    fn depth_of(&self, handler: &Handler, wanted: Depth) -> Depth {
        if self.daemon.is_only_listed(handler) { Depth::Listed } else { wanted }
    }

    /// A shim's file is read for this, which a listing has no need of.
    fn ability(&self, handler: &str, depth: Depth) -> Ability {
        let launch = self.daemon.launches.get(handler).filter(|_| depth > Depth::Listed);
        launch.map_or(Ability::Exec, |launch| Ability::of(&self.host.root, launch))
    }

    /// One proof for each subject, in order.
    async fn prove(&self, subjects: &[Subject<'_>]) -> Result<Vec<HandlerProof>, Error> {
        let mut of_pods = Vec::new();
        if let Some(pods) = &self.host.settings.probe_pods {
            let with_pod = subjects.iter().filter(|subject| subject.depth == Depth::Pod);
            of_pods = self.prove_with_pods(pods.as_ref(), &Vec::from_iter(with_pod)).await?;
        }
        let mut of_pods = of_pods.into_iter();
        let prove_the_rest = async |side: &mut SideProof<'_>| {
            let mut proofs = Vec::new();
            for subject in subjects {
                let of_pod = if subject.depth == Depth::Pod { of_pods.next() } else { None };
                proofs.push(match of_pod.unwrap_or(Standing::Open(None)) {
                    Standing::Proven(proof) => proof,
                    Standing::Open(why_no_pod) => {
                        let mut proof = subject.prove_to_the_side(side).await?;
                        proof.message = why_no_pod.or(proof.message);
                        proof
                    }
                });
            }
            Ok(proofs)
        };
        SideProof::lend(self.host, self.socket, &self.daemon, prove_the_rest).await
    }
}
