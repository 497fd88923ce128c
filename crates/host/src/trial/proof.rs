//! The proof that needs no kubelet: a container to the side, under a handler that the daemon has loaded.

use camino::Utf8Path;
use shimwright_api::{HandlerProof, Message, Name, ProofCheck, ProofMethod};
use shimwright_cri::{ContainerdSettings, LoadedHandler, TaskId, TaskState};

use super::command_line::{CommandLine, Environment, daemons_environment};
use super::scratch::{Container, Scratch};
use super::spec::{self, Command, Role};
use super::{Exec, Failure, NAMESPACE, Step};
use crate::bundle::Bundle;
use crate::handlers::{Handlers, Launch, OciRuntime};
use crate::process::Process;
use crate::root::Root;
use crate::socket::Socket;
use crate::{Error, Host, memory_limit};

const PURPOSE: &str = "proof";
const NEEDS_A_POD: &str = "only a Pod can prove its shim, which may need a pod's network or image";
const OUTSIDE_CGROUPS: &str = "its pods would run outside their cgroups, because the node uses the \
    systemd cgroup driver and the runtime does not; turn that on in the runtime's options, as in \
    `SystemdCgroup: $(systemdCgroup)`";
const UNLIMITED: &str = "no cgroup of the node holds it, and the container took more; check that \
    the runtime supports the node's cgroup version and driver";

/// Proves handlers one after another, with one folder and one guard for all their containers.
pub(crate) struct SideProof<'a> {
    host: &'a Host,
    socket: &'a Socket,
    handlers: &'a Handlers,
    scratch: Scratch<'a>,
}

/// One handler of the running daemon.
struct Subject<'a> {
    root: &'a Root,
    handlers: &'a Handlers,
    environment: &'a Environment,
    name: &'a str,
    exec: Exec,
}

/// What a container's first process shows of its memory limit.
#[derive(PartialEq)]
enum Limit {
    InForce,
    /// A virtual machine's own kernel may still enforce it.
    NotSeen,
}

impl<'a> SideProof<'a> {
    /// Once `work` is done, nothing is left of its containers, whatever its result.
    pub(crate) async fn lend<T>(
        host: &'a Host,
        socket: &'a Socket,
        handlers: &'a Handlers,
        work: impl AsyncFnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let scratch = Scratch::new(&host.root, socket, handlers.status.cgroup_driver);
        let mut side = Self { host, socket, handlers, scratch };
        let result = work(&mut side).await;
        side.scratch.clear().await;
        result
    }

    /// Proves what can be proven of a handler with no kubelet. `None` is the daemon's default.
    pub(crate) async fn prove(
        &mut self,
        handler: Option<&Name>,
        exec: Exec,
    ) -> Result<HandlerProof, Error> {
        let listing = |why: &dyn std::fmt::Display| {
            let mut proof = HandlerProof::new(handler.cloned(), ProofMethod::Listing, Vec::new());
            proof.message = Some(Message::clipped(why));
            Ok(proof)
        };
        let (root, handlers) = (&self.host.root, self.handlers);
        let name = handler.map_or(handlers.default.as_str(), Name::as_str);
        let refuse = |why: String| Error::Proof(name.to_owned(), why);
        let runtime = match handlers.launches.get(name) {
            None => return Err(refuse("the daemon has not loaded it".to_owned())),
            Some(Launch::Oci(runtime)) => Some(runtime),
            Some(Launch::Gvisor { .. }) if handlers.is_containerd() => None,
            Some(Launch::Gvisor { .. } | Launch::OtherShim { .. }) => return listing(&NEEDS_A_POD),
        };
        match self.host.trial_program() {
            Ok(program) => self.scratch.mount(program).await?,
            Err(why) => return listing(&why),
        }
        let environment = &daemons_environment(root, self.socket, &handlers.status).await;
        let subject = Subject { root, handlers, environment, name, exec };
        let limit = subject.run(&self.scratch, runtime).await?;
        let limit = limit.map_err(|failure| refuse(failure.to_string()))?;
        let mut checks = vec![ProofCheck::Start];
        checks.extend((exec == Exec::Try).then_some(ProofCheck::Exec));
        checks.extend((limit == Limit::InForce).then_some(ProofCheck::MemoryLimit));
        Ok(HandlerProof::new(handler.cloned(), ProofMethod::Container, checks))
    }
}

impl Subject<'_> {
    /// `runtime` is the OCI runtime that the handler calls, if it calls one. The outer error is the
    /// node's, and not the handler's.
    async fn run(
        &self,
        scratch: &Scratch<'_>,
        runtime: Option<&OciRuntime>,
    ) -> Result<Result<Limit, Failure>, Error> {
        let (status, environment) = (&self.handlers.status, self.environment);
        let command_line = runtime.map(|runtime| CommandLine {
            root: self.root,
            runtime: runtime.clone(),
            environment,
        });
        let container = scratch.container(PURPOSE, Role::Alone)?;
        let (Some(containerd), Some(loaded)) = (&status.containerd, status.handlers.get(self.name))
        else {
            let Some(command_line) = command_line else {
                return Ok(Err(Step::Start.failed(NEEDS_A_POD)));
            };
            let result = self.run_directly(&command_line, &container).await;
            if result.is_err() {
                command_line.discard(&container).await;
            }
            return Ok(result);
        };
        Ok(match (self.run_task(containerd, loaded, &container).await, command_line) {
            (Ok(limit), _) => Ok(limit),
            // The runc shim drops what a runtime prints, so the runtime is asked again, directly.
            (Err(TaskFailure::Refused(failure)), Some(command_line)) => {
                let again = scratch.container(PURPOSE, Role::Alone)?;
                Err(command_line.run(&again, self.exec).await.err().unwrap_or(failure))
            }
            (Err(TaskFailure::Refused(failure) | TaskFailure::Final(failure)), _) => Err(failure),
        })
    }

    /// CRI-O has no API of its own, so the runtime is called as its conmon would.
    async fn run_directly(
        &self,
        command_line: &CommandLine<'_>,
        container: &Container,
    ) -> Result<Limit, Failure> {
        command_line.start(container).await?;
        let pid = command_line.enter(container, self.exec).await?;
        let mut limit = self.limit_of(pid)?;
        if limit == Limit::NotSeen && self.exec == Exec::Try {
            let filled = command_line.exec(container, Command::FillMemory).await;
            filled
                .map_err(|failure| Step::Limit.failed(format!("{UNLIMITED}: {}", failure.cause)))?;
            limit = Limit::InForce;
        }
        command_line.delete(container).await.map(|()| limit)
    }

    async fn run_task(
        &self,
        containerd: &ContainerdSettings,
        loaded: &LoadedHandler,
        container: &Container,
    ) -> Result<Limit, TaskFailure> {
        let client = &self.handlers.client;
        let task = TaskId { namespace: NAMESPACE.to_owned(), container: container.id.clone() };
        let started = client.run_container(&task, loaded, &container.spec).await;
        let pid = started.map_err(TaskFailure::at(Step::Start))?;
        let wanted = [&loaded.runtime_path, &loaded.runtime_type].map(Utf8Path::new);
        if let Some(wanted) = wanted.into_iter().find(|shim| shim.is_absolute())
            && let Some(shim) = Bundle::of(containerd, task.clone()).shim(self.root)
            && shim != wanted
        {
            let why = format!("containerd ran {shim} in place of {wanted}");
            return Err(TaskFailure::Final(Step::Start.failed(why)));
        }
        if client.task_state(&task).await == TaskState::Stopped {
            return Err(TaskFailure::Refused(Step::Start.failed("it ended at once")));
        }
        let exit_code = async |command| {
            client.exec(&task, &spec::process(command)).await.map_err(TaskFailure::at(Step::Exec))
        };
        if self.exec == Exec::Try {
            let code = exit_code(Command::Greet).await?;
            if code != 0 {
                return Err(TaskFailure::Refused(
                    Step::Exec.failed(format!("it exited with {code}")),
                ));
            }
        }
        let mut limit = self.limit_of(pid).map_err(TaskFailure::Final)?;
        if limit == Limit::NotSeen && self.exec == Exec::Try {
            if exit_code(Command::FillMemory).await? != 0 {
                return Err(TaskFailure::Final(Step::Limit.failed(UNLIMITED)));
            }
            limit = Limit::InForce;
        }
        client.kill_task(&task).await.map_err(TaskFailure::at(Step::Delete))?;
        client.delete_task(&task).await.map_err(TaskFailure::at(Step::Delete))?;
        Ok(limit)
    }

    fn limit_of(&self, pid: u32) -> Result<Limit, Failure> {
        let cgroups = Process::open(pid).map(|first| first.text("cgroup")).unwrap_or_default();
        if spec::has_ignored_systemd(&cgroups) {
            return Err(Step::Limit.failed(OUTSIDE_CGROUPS));
        }
        let lowest = memory_limit::lowest(self.root, &cgroups);
        let is_limited = lowest.is_some_and(|bytes| bytes <= spec::MEMORY_LIMIT);
        Ok(if is_limited { Limit::InForce } else { Limit::NotSeen })
    }
}

enum TaskFailure {
    Refused(Failure),
    /// Calling the runtime directly would tell no more, or only keep us waiting again.
    Final(Failure),
}

impl TaskFailure {
    fn at(step: Step) -> impl FnOnce(shimwright_cri::Error) -> Self {
        move |cause| match cause {
            shimwright_cri::Error::TimedOut(..) => Self::Final(step.failed(cause)),
            _ => Self::Refused(step.failed(cause)),
        }
    }
}
