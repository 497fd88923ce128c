//! Proves handlers on the live daemon: listed, able to start a sandbox, and with our binary.

mod hazard;
mod marks;

use std::fs;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Binary, Handler, Name, Verify};
use shimwright_containerd_config::tables::get;
use shimwright_cri::{Client, KUBERNETES_NAMESPACE, SandboxId, Status, TaskId};
use tokio::time::{Instant, sleep};
use toml::Table;

use self::hazard::{Engine, Program, Role};
use crate::Error;
use crate::bundle::Bundle;
use crate::preflight::unloaded::text;
use crate::root::Root;
use crate::service::ASK_EVERY;
use crate::socket::Socket;

/// The kubelet stops sandboxes that it does not know, and may get to a probe before we do.
const ATTEMPTS: usize = 5;
const REDIAL: Duration = Duration::from_secs(6);

/// How much a proof shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    /// The daemon lists each handler. It is enough for files that have passed before.
    Listed,
    /// A sandbox starts under each handler whose class asks for that.
    Sandbox,
}

pub(crate) struct Prover<'a> {
    root: &'a Root,
    client: Client,
    status: Status,
    /// What CRI-O has loaded. It is empty under containerd, whose status tells as much.
    crio_config: Table,
}

impl<'a> Prover<'a> {
    pub(crate) async fn connect(root: &'a Root, socket: &Socket) -> Result<Self, Error> {
        let client = socket.connect(root).await?;
        let status = client.status().await.map_err(|cause| socket.error(cause))?;
        let crio_config = match status.containerd {
            Some(_) => Table::new(),
            None => socket.crio_config(root).await?,
        };
        Ok(Self { root, client, status, crio_config })
    }

    /// containerd dials a snapshotter that was restarted again only after a pause of up to 3 s.
    pub(crate) async fn prove_snapshotter(&self, name: &Name) -> Result<(), Error> {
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

    pub(crate) async fn prove(
        &self,
        handler: &Handler,
        binary: Option<&Utf8Path>,
        depth: Depth,
    ) -> Result<(), Error> {
        let name = handler.name.as_str();
        let verdict = if !self.status.lists(name, binary.map(Utf8Path::as_str)) {
            let listed: Vec<_> = self.status.handlers.keys().map(String::as_str).collect();
            let advice = if binary.is_none() { "; set `handler` to one of those" } else { "" };
            Err(format!("the daemon has not loaded it, and has {}{advice}", listed.join(", ")))
        } else if depth == Depth::Listed
            || handler.crio.verify.filter(|_| !self.is_containerd()).unwrap_or(handler.verify)
                == Verify::Handler
        {
            Ok(())
        } else if !self.may_probe(self.program_of(handler, binary)) {
            tracing::warn!(
                handler = name,
                "no sandbox proves it, as it could take the node's network"
            );
            Ok(())
        } else {
            let verdict = self.probe(handler, binary).await;
            let removed = self.client.remove_probes().await;
            verdict.and(removed.map_err(|cause| format!("its sandbox cannot be stopped: {cause}")))
        };
        verdict.map_err(|cause| Error::Proof(name.to_owned(), cause))
    }

    fn program_of(&self, handler: &Handler, binary: Option<&Utf8Path>) -> Option<Program> {
        let role = match handler.binary {
            Binary::Shim(_) => Role::Shim,
            Binary::OciRuntime(_) => Role::OciRuntime,
            Binary::Existing(_) => return self.loaded_program(handler.name.as_str()),
        };
        Some(Program { role, path: binary?.to_owned() })
    }

    fn loaded_program(&self, handler: &str) -> Option<Program> {
        if self.is_containerd() {
            return self.status.handlers.get(handler).map(Program::of_containerd);
        }
        let table = get(&self.crio_config, &["crio", "runtime", "runtimes", handler])?;
        Some(Program::of_crio(handler, table))
    }

    fn default_program(&self) -> Option<Program> {
        self.loaded_program(match &self.status.containerd {
            Some(containerd) => &containerd.default_handler,
            None => text(&self.crio_config, &["crio", "runtime", "default_runtime"])?,
        })
    }

    fn may_probe(&self, program: Option<Program>) -> bool {
        let engine = if self.is_containerd() { Engine::Containerd } else { Engine::Crio };
        program.is_some_and(|program| marks::may_be_probed(self.root, &program, engine))
    }

    async fn probe(&self, handler: &Handler, binary: Option<&Utf8Path>) -> Result<(), String> {
        for _ in 0..ATTEMPTS {
            let started =
                self.client.run_probe(handler.name.as_str(), self.status.cgroup_driver).await;
            let sandbox = match started {
                Ok(sandbox) => sandbox,
                Err(cause) => return Err(self.blame(cause).await),
            };
            // Only containerd shows how a sandbox was started.
            let Some(binary) = binary.filter(|_| self.is_containerd()) else {
                return Ok(());
            };
            if let Some(evidence) = self.evidence(&sandbox).await {
                return evidence.check(&handler.binary, binary);
            }
        }
        Err("its sandboxes end as soon as they start".to_owned())
    }

    async fn blame(&self, cause: shimwright_cri::Error) -> String {
        if self.may_probe(self.default_program())
            && self.client.run_probe("", self.status.cgroup_driver).await.is_err()
        {
            return format!(
                "no sandbox starts under it, nor under the node's default handler, so check the node: {cause}"
            );
        }
        format!("no sandbox starts under it: {cause}")
    }

    async fn evidence(&self, sandbox: &SandboxId) -> Option<Evidence> {
        let namespace = KUBERNETES_NAMESPACE.to_owned();
        let task = TaskId { namespace, container: sandbox.to_string() };
        let shim = Bundle::of(self.status.containerd.as_ref()?, task).shim(self.root)?;
        let pid = self.client.sandbox_pid(sandbox).await.ok()??;
        // Some shims report a process that is not on the node, which then has nothing to show.
        let about = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
        let evidence = Evidence { shim, cgroups: about("cgroup"), process: about("status") };
        self.client.sandbox_pid(sandbox).await.ok()?.map(|_| evidence)
    }
}

/// What a running sandbox shows of how it was started.
struct Evidence {
    shim: Utf8PathBuf,
    cgroups: String,
    process: String,
}

impl Evidence {
    fn check(&self, kind: &Binary, binary: &Utf8Path) -> Result<(), String> {
        if matches!(kind, Binary::Shim(_)) && self.shim != binary {
            return Err(format!("containerd ran {} in place of {binary}", self.shim));
        }
        // A runtime that takes systemd's `slice:prefix:name` for a path makes a cgroup of that
        // name, and its pods escape their limits. A virtual machine's limits do not rest on it.
        let has_own_pids = (self.process.lines())
            .any(|line| line.starts_with("NSpid:") && line.split_whitespace().count() > 2);
        if has_own_pids && self.cgroups.contains(".slice:cri-containerd:") {
            return Err("its pods would run outside their cgroups, because the node uses the \
                        systemd cgroup driver and the runtime does not; turn that on in the \
                        runtime's options, as in `SystemdCgroup: $(systemdCgroup)`"
                .to_owned());
        }
        Ok(())
    }
}
