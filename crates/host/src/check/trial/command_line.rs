//! Drives an OCI runtime by its command line, as the runc shim and conmon do.

use std::collections::BTreeMap;
use std::time::Duration;

use camino::Utf8Path;
use serde::Deserialize;
use shimwright_api::Probe;
use shimwright_cri::Status;
use shimwright_node_plan::launch::OciRuntime;
use shimwright_node_plan::program::Program;
use shimwright_node_plan::proof::Exec;
use tokio::time::{Instant, sleep};

use super::folder::{FOLDER, TrialContainer};
use super::outcome::{ContainerStep, RuntimeFailure};
use super::spec::ProbeCommand;
use crate::sys::on_node::run_on_node;
use crate::sys::process::Process;
use crate::sys::root::{Root, SEARCH_PATH};
use crate::sys::socket::Socket;

/// The timeout of each command. A sandboxed runtime may have a kernel to boot, on a node that is
/// busy.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);
/// The timeout for tidying after a failure. [`clear_trials`](super::leftovers::clear_trials)
/// removes by force what is left.
const BRIEF: Duration = Duration::from_secs(3);
const ASK_AGAIN: Duration = Duration::from_millis(5);
/// Folders that containerd's `opt` plugin puts first in these variables. The plugin does so after
/// containerd has started, so `/proc` does not show them.
const CONTAINERD_FOLDERS: [(&str, &str); 2] =
    [("PATH", "/opt/containerd/bin"), ("LD_LIBRARY_PATH", "/opt/containerd/lib")];

/// The environment that the daemon gives its runtimes.
pub(super) type DaemonEnvironment = BTreeMap<String, String>;

/// Reads the daemon's environment, so that a runtime finds in a trial what it would find for a pod.
pub(super) async fn daemons_environment(
    root: &Root,
    socket: &Socket,
    status: &Status,
) -> DaemonEnvironment {
    let daemon = socket.pid(root).await.and_then(Process::open);
    let mut environment = daemon.map(Process::environment).unwrap_or_default();
    // A runtime would pass systemd's sockets on to the container, and wait for that to notify systemd.
    environment.retain(|name, _| name != "NOTIFY_SOCKET" && !name.starts_with("LISTEN_"));
    environment.entry("PATH".to_owned()).or_insert(SEARCH_PATH.to_owned());
    if status.containerd.is_some() {
        for (name, folder) in CONTAINERD_FOLDERS {
            let rest = environment.remove(name).map(|rest| format!(":{rest}")).unwrap_or_default();
            environment.insert(name.to_owned(), format!("{folder}{rest}"));
        }
    }
    environment
}

/// One OCI runtime, ready to be called.
pub(super) struct RuntimeCommandLine<'a> {
    pub(super) root: &'a Root,
    pub(super) runtime: OciRuntime,
    pub(super) environment: &'a DaemonEnvironment,
}

/// What the `state` command prints.
#[derive(Deserialize)]
struct OciState {
    status: String,
    #[serde(default)]
    pid: Option<i64>,
}

impl RuntimeCommandLine<'_> {
    /// Takes a container through its whole life.
    pub(super) async fn run(
        &self,
        container: &TrialContainer,
        exec: Exec,
    ) -> Result<(), RuntimeFailure> {
        let life = async {
            self.start(container).await?;
            self.enter(container, exec).await?;
            self.delete(container).await
        };
        let result = life.await;
        if result.is_err() {
            self.discard(container).await;
        }
        result
    }

    pub(super) async fn start(&self, container: &TrialContainer) -> Result<(), RuntimeFailure> {
        let bundle = container.bundle();
        let id = container.id.as_str();
        let pid_file = bundle.join("init.pid");
        let mut create =
            vec!["create", "--bundle", bundle.as_str(), "--pid-file", pid_file.as_str()];
        create.extend(self.runtime.create_flags.iter().map(String::as_str));
        create.push(id);
        self.call(ContainerStep::Start, &create).await?;
        self.call(ContainerStep::Start, &["start", id]).await.map(drop)
    }

    /// Inspects a running container, whichever runtime started it, and tries an exec if asked to.
    /// Returns the ID of its first process, or 0 if the runtime tells none.
    pub(super) async fn enter(
        &self,
        container: &TrialContainer,
        exec: Exec,
    ) -> Result<u32, RuntimeFailure> {
        let OciState { status, pid } = self.state(ContainerStep::Inspect, container).await?;
        if status != "running" {
            return Err(ContainerStep::Inspect
                .failed(format!("its state is {status:?}, and it should run")));
        }
        if exec == Exec::Try {
            let printed = self.exec(container, ProbeCommand::Greet).await?;
            if !printed.contains(Probe::GREETING) {
                let printed = clipped(&printed);
                return Err(ContainerStep::Exec
                    .failed(format!("`exec` succeeded, but printed {printed:?}")));
            }
        }
        Ok(pid.and_then(|pid| pid.try_into().ok()).unwrap_or_default())
    }

    /// Runs `command` in the container, and returns what it printed.
    pub(super) async fn exec(
        &self,
        container: &TrialContainer,
        command: ProbeCommand,
    ) -> Result<String, RuntimeFailure> {
        let process =
            container.exec_file(command).map_err(|cause| ContainerStep::Exec.failed(cause))?;
        self.call(ContainerStep::Exec, &["exec", "--process", process.as_str(), &container.id])
            .await
    }

    pub(super) async fn delete(&self, container: &TrialContainer) -> Result<(), RuntimeFailure> {
        self.call(ContainerStep::Delete, &["kill", &container.id, "9"]).await?;
        let deadline = Instant::now() + PATIENCE;
        while self.state(ContainerStep::Delete, container).await?.status != "stopped" {
            if Instant::now() > deadline {
                return Err(ContainerStep::Delete.failed("it still runs after SIGKILL"));
            }
            sleep(ASK_AGAIN).await;
        }
        // With `--force`, as CRI-O does: runsc asks its sandbox at each call, and may now say that
        // the container has not stopped.
        self.call(ContainerStep::Delete, &["delete", "--force", &container.id]).await.map(drop)
    }

    /// Lets the runtime tidy up after a container in any state, as far as it can.
    pub(super) async fn discard(&self, container: &TrialContainer) {
        let delete = self.program(&["delete", "--force", &container.id]);
        let _ = run_on_node(&delete, self.root, &[], BRIEF).await;
    }

    async fn state(
        &self,
        step: ContainerStep,
        container: &TrialContainer,
    ) -> Result<OciState, RuntimeFailure> {
        let printed = self.call(step, &["state", &container.id]).await?;
        // A wrapper may print a line of its own first.
        let json = &printed[printed.find('{').unwrap_or_default()..];
        match serde_json::Deserializer::from_str(json).into_iter::<OciState>().next() {
            Some(Ok(state)) => Ok(state),
            _ => Err(step.failed(format!("`state` printed {:?}", clipped(&printed)))),
        }
    }

    async fn call(&self, step: ContainerStep, command: &[&str]) -> Result<String, RuntimeFailure> {
        tracing::debug!(program = %self.runtime.program, ?command, "calling");
        match run_on_node(&self.program(command), self.root, &[], PATIENCE).await {
            Ok(printed) => Ok(String::from_utf8_lossy(&printed).into_owned()),
            Err(failure) => {
                let program = &self.runtime.program;
                let verb = command.first().unwrap_or(&"");
                Err(step.failed(failure.of_command(format!("`{program} {verb}`"))))
            }
        }
    }

    fn program(&self, command: &[&str]) -> Program {
        let mut arguments = vec!["--root".to_owned(), Utf8Path::new(FOLDER).join("state").into()];
        arguments.extend(self.runtime.flags.iter().cloned());
        arguments.extend(command.iter().map(|word| (*word).to_owned()));
        let mut program = Program::new(self.runtime.program.clone(), arguments);
        program.environment.clone_from(self.environment);
        program
    }
}

fn clipped(printed: &str) -> String {
    printed.trim().chars().take(200).collect()
}
