//! Proves handlers on the live daemon: it lists them, and a Pod or a container runs under each.

mod container;
mod limit;
mod pace;
mod pods;
mod program;
mod runtimes;

use std::time::Duration;

use camino::Utf8PathBuf;
use shimwright_api::{Binary, Handler, HandlerProof, Message, Name, Probe, ProofMethod, Verify};
use shimwright_containerd_config::tables::get;
use shimwright_cri::{Client, Status};
use tokio::time::{Instant, sleep};
use toml::Table;

pub(crate) use self::limit::lowest_memory_limit;
pub use self::pods::ProbePods;
pub(crate) use self::program::{Ability, Program};
pub(crate) use self::runtimes::{Proofs, Scope};
use crate::preflight::unloaded::text;
use crate::service::ASK_EVERY;
use crate::socket::Socket;
use crate::trial::Exec;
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
}

struct Prover<'a> {
    host: &'a Host,
    client: Client,
    status: Status,
    /// What CRI-O has loaded. It is empty under containerd, whose status tells as much.
    crio_config: Table,
}

impl<'a> Prover<'a> {
    async fn connect(host: &'a Host, socket: &Socket) -> Result<Self, Error> {
        let client = socket.connect(&host.root).await?;
        let status = client.status().await.map_err(|cause| socket.error(cause))?;
        let crio_config = match status.containerd {
            Some(_) => Table::new(),
            None => socket.crio_config(&host.root).await?,
        };
        Ok(Self { host, client, status, crio_config })
    }

    /// containerd dials a snapshotter that was restarted again only after a pause of up to 3 s.
    async fn prove_snapshotter(&self, name: &Name) -> Result<(), Error> {
        let deadline = Instant::now() + REDIAL;
        while self.is_containerd()
            && let Err(cause) = self.client.try_snapshotter(name.as_str()).await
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

    fn is_containerd(&self) -> bool {
        self.status.containerd.is_some()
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
        if !self.status.lists(name, binary.as_ref().map(|path| path.as_str())) {
            let listed: Vec<_> = self.status.handlers.keys().map(String::as_str).collect();
            let advice = if binary.is_none() { "; set `handler` to one of those" } else { "" };
            let cause =
                format!("the daemon has not loaded it, and has {}{advice}", listed.join(", "));
            return Err(Error::Proof(name.to_owned(), cause));
        }
        let depth = self.depth_of(handler, depth);
        let program = match (&handler.binary, binary.clone()) {
            (Binary::Shim(_), Some(path)) => Some(Program::Shim(path)),
            (Binary::OciRuntime(_), Some(path)) => Some(Program::OciRuntime(path)),
            _ => self.loaded_program(name),
        };
        let (ability, probe) = (self.ability(program, depth), handler.probe.clone());
        Ok(Subject { runtime, handler: Some(&handler.name), binary, depth, ability, probe })
    }

    /// The node's default handler. If it is one of `classes`, that says how far it is proven.
    fn default_handler<'s>(
        &self,
        runtime: &'s Name,
        mut classes: impl Iterator<Item = &'s Handler>,
        depth: Depth,
    ) -> Subject<'s> {
        let name = match &self.status.containerd {
            Some(containerd) => Some(containerd.default_handler.as_str()),
            None => text(&self.crio_config, &["crio", "runtime", "default_runtime"]),
        };
        let class = classes.find(|class| Some(class.name.as_str()) == name);
        let depth = class.map_or(depth, |class| self.depth_of(class, depth));
        let ability = self.ability(name.and_then(|name| self.loaded_program(name)), depth);
        Subject { runtime, handler: None, binary: None, depth, ability, probe: Probe::default() }
    }

    fn depth_of(&self, handler: &Handler, wanted: Depth) -> Depth {
        let of_crio = handler.crio.verify.filter(|_| !self.is_containerd());
        if of_crio.unwrap_or(handler.verify) == Verify::Handler { Depth::Listed } else { wanted }
    }

    /// A shim's file is read for this, which a listing has no need of.
    fn ability(&self, program: Option<Program>, depth: Depth) -> Ability {
        let program = program.filter(|_| depth > Depth::Listed);
        program.map_or(Ability::Exec, |program| program.ability(&self.host.root))
    }

    fn loaded_program(&self, handler: &str) -> Option<Program> {
        if self.is_containerd() {
            return self.status.handlers.get(handler).map(Program::of_containerd);
        }
        let table = get(&self.crio_config, &["crio", "runtime", "runtimes", handler])?;
        Some(Program::of_crio(handler, table))
    }

    /// One proof for each subject, in order.
    async fn prove(&self, subjects: &[Subject<'_>]) -> Result<Vec<HandlerProof>, Error> {
        let mut of_pods = Vec::new();
        if let Some(pods) = &self.host.settings.probe_pods {
            let with_pod = subjects.iter().filter(|subject| subject.depth == Depth::Pod);
            of_pods = self.prove_with_pods(pods.as_ref(), &Vec::from_iter(with_pod)).await?;
        }
        let (mut of_pods, mut proofs) = (of_pods.into_iter(), Vec::new());
        for subject in subjects {
            let of_pod = if subject.depth == Depth::Pod { of_pods.next() } else { None };
            proofs.push(match of_pod {
                Some(proof) => proof,
                None => self.prove_to_the_side(subject).await?,
            });
        }
        Ok(proofs)
    }

    /// What can be shown without the kubelet.
    async fn prove_to_the_side(&self, subject: &Subject<'_>) -> Result<HandlerProof, Error> {
        let mut listing =
            HandlerProof::new(subject.handler.cloned(), ProofMethod::Listing, Vec::new());
        let exec = match subject.ability {
            _ if subject.depth == Depth::Listed => return Ok(listing),
            Ability::Module => {
                listing.message = Some(Message::clipped("only a Pod can run a WebAssembly module"));
                return Ok(listing);
            }
            Ability::Exec if subject.probe.image.is_none() => Exec::Try,
            Ability::Exec | Ability::StartOnly => Exec::Skip,
        };
        self.host.prove_handler(subject.handler, exec).await.map_err(|error| match error {
            Error::Proof(_, cause) => subject.failure(cause),
            other => other,
        })
    }
}
