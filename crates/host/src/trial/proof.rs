//! The proof that needs no kubelet: a container to the side, under a handler that the daemon has loaded.

use camino::Utf8Path;
use shimwright_api::{Binary, HandlerProof, Message, Name, ProofCheck, ProofMethod};
use shimwright_cri::{Client, ContainerdSettings, LoadedHandler, Status, TaskId, TaskState};

use super::command_line::{CommandLine, daemons_environment};
use super::launch::{Launch, OciRuntime};
use super::scratch::{Container, Scratch};
use super::{Exec, Failure, NAMESPACE, Step, clear, spec};
use crate::bundle::Bundle;
use crate::preflight::unloaded::text;
use crate::process::Process;
use crate::socket::Socket;
use crate::{Error, Host};

const PURPOSE: &str = "proof";
const NEEDS_A_POD: &str = "only a Pod can prove its shim, which may need a pod's network or image";
const OUTSIDE_CGROUPS: &str = "its pods would run outside their cgroups, because the node uses the \
    systemd cgroup driver and the runtime does not; turn that on in the runtime's options, as in \
    `SystemdCgroup: $(systemdCgroup)`";

/// One handler of the running daemon.
struct Subject<'a> {
    host: &'a Host,
    socket: &'a Socket,
    client: Client,
    status: Status,
    name: String,
}

impl Host {
    /// Proves what can be proven of a handler with no kubelet. `None` is the daemon's default.
    ///
    /// Call it for one handler at a time. It leaves nothing, whatever its result.
    pub(crate) async fn prove_handler(
        &self,
        handler: Option<&Name>,
        exec: Exec,
    ) -> Result<HandlerProof, Error> {
        let listing = |why: &dyn std::fmt::Display| {
            let mut proof = HandlerProof::new(handler.cloned(), ProofMethod::Listing, Vec::new());
            proof.message = Some(Message::clipped(why));
            Ok(proof)
        };
        let Some(socket) = &self.socket else { return listing(&"no container runtime is running") };
        let (subject, launch) = Subject::find(self, socket, handler).await?;
        let has_own_api = subject.status.containerd.is_some();
        let runtime = match launch {
            Launch::Oci(runtime) => Some(runtime),
            Launch::Gvisor { .. } if has_own_api => None,
            Launch::Gvisor { .. } | Launch::OtherShim => return listing(&NEEDS_A_POD),
        };
        let program = match self.trial_program() {
            Ok(program) => program,
            Err(why) => return listing(&why),
        };
        let trial = async {
            let scratch = Scratch::mount(program, subject.status.cgroup_driver)?;
            subject.run(&scratch, runtime, exec).await
        };
        let result = trial.await;
        clear(&self.root, socket).await;
        result?;
        let mut checks = vec![ProofCheck::Start];
        if exec == Exec::Try {
            checks.push(ProofCheck::Exec);
        }
        Ok(HandlerProof::new(handler.cloned(), ProofMethod::Container, checks))
    }

    /// The `shim.type` of one of our own handlers.
    pub(super) fn declared_type(&self, handler: &str) -> Result<Option<String>, Error> {
        let record = self.record()?;
        let own = record.runtimes.values().filter_map(|payload| payload.handler(handler));
        let mut types = own.filter_map(|own| match &own.binary {
            Binary::Shim(shim) => shim.r#type.as_ref(),
            _ => None,
        });
        Ok(types.next().map(ToString::to_string))
    }
}

impl<'a> Subject<'a> {
    async fn find(
        host: &'a Host,
        socket: &'a Socket,
        handler: Option<&Name>,
    ) -> Result<(Self, Launch), Error> {
        let client = socket.connect(&host.root).await?;
        let status = client.status().await.map_err(|cause| socket.error(cause))?;
        let (name, launch) = if let Some(containerd) = &status.containerd {
            let name = handler.map_or(containerd.default_handler.as_str(), Name::as_str);
            let declared_type = host.declared_type(name)?;
            let launch = |loaded| Launch::of_containerd(loaded, declared_type.as_deref());
            (name.to_owned(), status.handlers.get(name).map(launch))
        } else {
            let config = socket.crio_config(&host.root).await?;
            let default = text(&config, &["crio", "runtime", "default_runtime"]);
            let name = handler.map(Name::as_str).or(default).unwrap_or_default();
            (name.to_owned(), Launch::of_crio(&config, name, status.cgroup_driver))
        };
        match launch {
            Some(launch) if status.lists(&name, None) => {
                Ok((Self { host, socket, client, status, name }, launch))
            }
            _ => Err(Error::Proof(name, "the daemon has not loaded it".to_owned())),
        }
    }

    /// `runtime` is the OCI runtime that the handler calls, if it calls one.
    async fn run(
        &self,
        scratch: &Scratch,
        runtime: Option<OciRuntime>,
        exec: Exec,
    ) -> Result<(), Error> {
        let refuse = |why: &dyn ToString| Error::Proof(self.name.clone(), why.to_string());
        let mut shims_failure = None;
        if let (Some(containerd), Some(loaded)) =
            (&self.status.containerd, self.status.handlers.get(&self.name))
        {
            match self.run_task(containerd, loaded, &scratch.container(PURPOSE)?, exec).await {
                Ok(()) => return Ok(()),
                Err(TaskFailure::Silent(failure)) => return Err(refuse(&failure)),
                Err(TaskFailure::Misplaced(why)) => return Err(refuse(&why)),
                Err(TaskFailure::Refused(failure)) => shims_failure = Some(failure),
            }
        }
        // The runc shim drops what a runtime prints, so the runtime is asked again, directly.
        let mut direct_failure = None;
        if let Some(runtime) = runtime {
            let root = &self.host.root;
            let environment = &daemons_environment(root, self.socket, &self.status).await;
            let command_line = CommandLine { root, runtime, environment };
            direct_failure = command_line.run(&scratch.container(PURPOSE)?, exec).await.err();
        }
        direct_failure.or(shims_failure).map_or(Ok(()), |failure| Err(refuse(&failure)))
    }

    async fn run_task(
        &self,
        containerd: &ContainerdSettings,
        loaded: &LoadedHandler,
        container: &Container,
        exec: Exec,
    ) -> Result<(), TaskFailure> {
        let task = TaskId { namespace: NAMESPACE.to_owned(), container: container.id.clone() };
        let started = self.client.run_container(&task, loaded, &container.spec).await;
        let pid = started.map_err(TaskFailure::at(Step::Start))?;
        if Process::open(pid).is_ok_and(|first| spec::has_ignored_systemd(&first.text("cgroup"))) {
            return Err(TaskFailure::Misplaced(OUTSIDE_CGROUPS.to_owned()));
        }
        let wanted = [&loaded.runtime_path, &loaded.runtime_type].map(Utf8Path::new);
        if let Some(wanted) = wanted.into_iter().find(|shim| shim.is_absolute())
            && let Some(shim) = Bundle::of(containerd, task.clone()).shim(&self.host.root)
            && shim != wanted
        {
            let why = format!("containerd ran {shim} in place of {wanted}");
            return Err(TaskFailure::Misplaced(why));
        }
        if self.client.task_state(&task).await == TaskState::Stopped {
            return Err(TaskFailure::Refused(Step::Start.failed("it ended at once")));
        }
        if exec == Exec::Try {
            let ran = self.client.exec(&task, &spec::process("greet")).await;
            let code = ran.map_err(TaskFailure::at(Step::Exec))?;
            if code != 0 {
                return Err(TaskFailure::Refused(
                    Step::Exec.failed(format!("it exited with {code}")),
                ));
            }
        }
        self.client.kill_task(&task).await.map_err(TaskFailure::at(Step::Delete))?;
        self.client.delete_task(&task).await.map_err(TaskFailure::at(Step::Delete))
    }
}

enum TaskFailure {
    Refused(Failure),
    /// The shim did not answer, and its runtime would only keep us waiting again.
    Silent(Failure),
    /// The container ran, but not as the handler's pods must.
    Misplaced(String),
}

impl TaskFailure {
    fn at(step: Step) -> impl FnOnce(shimwright_cri::Error) -> Self {
        move |cause| match cause {
            shimwright_cri::Error::TimedOut(..) => Self::Silent(step.failed(cause)),
            _ => Self::Refused(step.failed(cause)),
        }
    }
}
