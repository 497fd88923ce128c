//! The proof that needs no kubelet: a container to the side, under a handler that the daemon has loaded.

use camino::Utf8Path;
use shimwright_api::{HandlerProof, Name};
use shimwright_cri::{ContainerdSettings, LoadedHandler, TaskId, TaskState};
use shimwright_node_plan::launch::{Launch, OciRuntime};
use shimwright_node_plan::proof::Exec;
use shimwright_node_plan::proof::side::{LimitStatus, only_listed, ran_a_container};

use super::command_line::{DaemonEnvironment, RuntimeCommandLine, daemons_environment};
use super::folder::TrialContainer;
use super::outcome::{ContainerStep, NAMESPACE, RuntimeFailure, RuntimeResult};
use super::scratch::{TrialFolder, trial_program};
use super::spec;
use super::spec::{PodRole, ProbeCommand};
use crate::interface::cause::{Cause, in_context};
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::observe::handlers::loaded::Handlers;
use crate::sys::bundle::Bundle;
use crate::sys::memory_limit;
use crate::sys::process::Process;
use crate::sys::root::Root;
use crate::sys::socket::Socket;

/// The part of each container's id that shows, in the node's logs, that it is for a proof.
const PURPOSE: &str = "proof";
const NEEDS_A_POD: &str = "only a Pod can prove its shim, which may need a pod's network or image";
const OUTSIDE_CGROUPS: &str = "its pods would run outside their cgroups, because the node uses the \
    systemd cgroup driver and the runtime does not; turn that on in the runtime's options, as in \
    `SystemdCgroup: $(systemdCgroup)`";
const UNLIMITED: &str = "no cgroup of the node holds it, and the container took more; check that \
    the runtime supports the node's cgroup version and driver";

/// Proves handlers one after another, with one folder and one guard for all their containers.
pub(crate) struct SideProof<'a> {
    node: &'a Node,
    socket: &'a Socket,
    handlers: &'a Handlers,
    scratch: TrialFolder<'a>,
}

/// One handler of the running daemon, and how to run a container under it.
struct HandlerUnderTest<'a> {
    root: &'a Root,
    handlers: &'a Handlers,
    environment: &'a DaemonEnvironment,
    name: &'a str,
    exec: Exec,
}

impl<'a> SideProof<'a> {
    /// Runs `work` with a new `SideProof`. Afterwards nothing is left of its containers, whatever
    /// the result.
    pub(crate) async fn lend<T>(
        node: &'a Node,
        socket: &'a Socket,
        handlers: &'a Handlers,
        work: impl AsyncFnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let scratch = TrialFolder::new(&node.root, socket, handlers.status.cgroup_driver);
        let mut side = Self { node, socket, handlers, scratch };
        let result = work(&mut side).await;
        side.scratch.clear().await;
        result
    }

    /// Runs a container under `handler`, where `None` is the daemon's default. If no container can run
    /// there without the kubelet, the proof says why the handler is only listed.
    pub(crate) async fn prove(
        &mut self,
        handler: Option<&Name>,
        exec: Exec,
    ) -> Result<HandlerProof, Error> {
        let root = &self.node.root;
        let handlers = self.handlers;
        let name = handler.map_or(handlers.default.as_str(), Name::as_str);
        let refuse = |why: Cause| Error::Proof(name.to_owned(), why);
        let runtime = match handlers.launches.get(name) {
            None => return Err(refuse("the daemon has not loaded it".into())),
            Some(Launch::Oci(runtime)) => Some(runtime),
            Some(Launch::Gvisor { .. }) if handlers.is_containerd() => None,
            Some(Launch::Gvisor { .. } | Launch::OtherShim { .. }) => {
                return Ok(only_listed(handler, NEEDS_A_POD));
            }
        };
        match trial_program(self.node) {
            Ok(program) => self.scratch.mount(program).await?,
            Err(why) => return Ok(only_listed(handler, why)),
        }
        let environment = &daemons_environment(root, self.socket, &handlers.status).await;
        let under_test = HandlerUnderTest { root, handlers, environment, name, exec };
        let limit = under_test.run(&self.scratch, runtime).await?;
        let limit = limit.map_err(|failure| refuse(failure.into()))?;
        Ok(ran_a_container(handler, exec, limit))
    }
}

impl HandlerUnderTest<'_> {
    /// Takes one container through its whole life. `runtime` is the OCI runtime that the handler
    /// calls, if it calls one.
    async fn run(
        &self,
        scratch: &TrialFolder<'_>,
        runtime: Option<&OciRuntime>,
    ) -> Result<RuntimeResult<LimitStatus>, Error> {
        let status = &self.handlers.status;
        let environment = self.environment;
        let command_line = runtime.map(|runtime| RuntimeCommandLine {
            root: self.root,
            runtime: runtime.clone(),
            environment,
        });
        // gVisor's shim gives only a sandbox its own output. For any other container it waits until
        // `runsc create` has closed a pipe, which the new sandbox holds open for ever.
        let role = if runtime.is_some() { PodRole::Alone } else { PodRole::Sandbox };
        let container = scratch.container(PURPOSE, role)?;
        let (Some(containerd), Some(loaded)) = (&status.containerd, status.handlers.get(self.name))
        else {
            let Some(command_line) = command_line else {
                return Ok(Err(ContainerStep::Start.failed(NEEDS_A_POD)));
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
                let again = scratch.container(PURPOSE, PodRole::Alone)?;
                Err(command_line.run(&again, self.exec).await.err().unwrap_or(failure))
            }
            (Err(TaskFailure::Refused(failure) | TaskFailure::Final(failure)), _) => Err(failure),
        })
    }

    /// Calls the OCI runtime as conmon would, since CRI-O has no API for a container outside a pod.
    async fn run_directly(
        &self,
        command_line: &RuntimeCommandLine<'_>,
        container: &TrialContainer,
    ) -> Result<LimitStatus, RuntimeFailure> {
        command_line.start(container).await?;
        let pid = command_line.enter(container, self.exec).await?;
        let mut limit = self.limit_of(pid)?;
        if limit.needs_test_inside(self.exec) {
            let filled = command_line.exec(container, ProbeCommand::FillMemory).await;
            filled.map_err(|failure| {
                ContainerStep::Limit.failed(in_context(UNLIMITED, failure.cause))
            })?;
            limit = LimitStatus::InForce;
        }
        command_line.delete(container).await.map(|()| limit)
    }

    /// Runs the container as a task of containerd, through the handler's shim.
    async fn run_task(
        &self,
        containerd: &ContainerdSettings,
        loaded: &LoadedHandler,
        container: &TrialContainer,
    ) -> Result<LimitStatus, TaskFailure> {
        let client = &self.handlers.client;
        let task = TaskId { namespace: NAMESPACE.to_owned(), container: container.id.clone() };
        let started = client.run_container(&task, loaded, &container.spec).await;
        let pid = started.map_err(TaskFailure::at(ContainerStep::Start))?;
        let wanted = [&loaded.runtime_path, &loaded.runtime_type].map(Utf8Path::new);
        if let Some(wanted) = wanted.into_iter().find(|shim| shim.is_absolute())
            && let Some(shim) = Bundle::of(containerd, task.clone()).shim(self.root)
            && shim != wanted
        {
            let why = format!("containerd ran {shim} in place of {wanted}");
            return Err(TaskFailure::Final(ContainerStep::Start.failed(why)));
        }
        if client.task_state(&task).await == TaskState::Stopped {
            return Err(TaskFailure::Refused(ContainerStep::Start.failed("it ended at once")));
        }
        let exit_code = async |command| {
            client
                .exec(&task, &spec::process(command))
                .await
                .map_err(TaskFailure::at(ContainerStep::Exec))
        };
        if self.exec == Exec::Try {
            let code = exit_code(ProbeCommand::Greet).await?;
            if code != 0 {
                return Err(TaskFailure::Refused(
                    ContainerStep::Exec.failed(format!("it exited with {code}")),
                ));
            }
        }
        let mut limit = self.limit_of(pid).map_err(TaskFailure::Final)?;
        if limit.needs_test_inside(self.exec) {
            if exit_code(ProbeCommand::FillMemory).await? != 0 {
                return Err(TaskFailure::Final(ContainerStep::Limit.failed(UNLIMITED)));
            }
            limit = LimitStatus::InForce;
        }
        client.kill_task(&task).await.map_err(TaskFailure::at(ContainerStep::Delete))?;
        client.delete_task(&task).await.map_err(TaskFailure::at(ContainerStep::Delete))?;
        Ok(limit)
    }

    /// Reads the memory limit from the cgroups of the container's first process.
    fn limit_of(&self, pid: u32) -> Result<LimitStatus, RuntimeFailure> {
        let cgroups = Process::open(pid).map(|process| process.cgroups()).unwrap_or_default();
        if spec::has_ignored_systemd(&cgroups) {
            return Err(ContainerStep::Limit.failed(OUTSIDE_CGROUPS));
        }
        Ok(LimitStatus::of(memory_limit::lowest(self.root, &cgroups), spec::MEMORY_LIMIT))
    }
}

/// Why a task of containerd failed.
enum TaskFailure {
    /// Calling the runtime directly may tell more.
    Refused(RuntimeFailure),
    /// Calling the runtime directly would tell no more, or only keep us waiting again.
    Final(RuntimeFailure),
}

impl TaskFailure {
    fn at(step: ContainerStep) -> impl FnOnce(shimwright_cri::Error) -> Self {
        move |cause| match cause {
            shimwright_cri::Error::TimedOut(..) => Self::Final(step.failed(cause)),
            _ => Self::Refused(step.failed(cause)),
        }
    }
}
