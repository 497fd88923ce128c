//! Examines the container of one probe Pod.

use std::fmt::Debug;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Probe, ProofCheck};
use shimwright_cri::{
    Container, ContainerState, ContainerStatus, Exit, KUBERNETES_NAMESPACE, TaskId,
};
use shimwright_node_plan::launcher;

use super::pace::Pace;
use super::prover::Prover;
use super::subject::ProofSubject;
use crate::interface::cause::Cause;
use crate::observe::handlers::ability::Ability;
use crate::sys::bundle::Bundle;
use crate::sys::keeper::Keeper;
use crate::sys::memory_limit;
use crate::sys::memory_limit::Verdict;
use crate::sys::root::Root;

/// The timeout of a command in a probe's container, which may be in an emulated virtual machine.
const EXEC_LIMIT: Duration = Duration::from_secs(60);
const LOG_LINES: usize = 10;
/// The exit codes after SIGKILL and SIGTERM.
const SIGNALLED: [i32; 2] = [137, 143];

/// Why a container does not prove its handler.
#[derive(Debug, thiserror::Error)]
pub(super) enum ContainerFault {
    #[error("its container ended with {exit}{}", printed(.log))]
    Ended { exit: Exit, log: String },
    #[error("its container ran under {found} in place of {expected}")]
    OtherBinary { found: String, expected: Utf8PathBuf },
    #[error("no command can be run in its container: {0}")]
    Exec(#[source] Cause),
    #[error(
        "its container ran in the cgroup {0}, outside its pod's, as happens when a runtime does not use the node's cgroup driver; check the runtime's options for that, as in `SystemdCgroup: $(systemdCgroup)`"
    )]
    OutsideItsPod(String),
    #[error(
        "its container's memory limit is not in force: no cgroup of the pod holds it{}; check that the runtime supports the node's cgroup version and driver", seen_inside(.inside.as_ref())
    )]
    Unlimited {
        /// How the probe has failed to meet the limit inside the container, if it was run.
        #[source]
        inside: Option<Cause>,
    },
    #[error("its pod cannot be stopped: {0}")]
    Stop(#[source] shimwright_cri::Error),
    #[error("its container cannot be followed: {0}")]
    Lost(#[source] shimwright_cri::Error),
}

fn printed(log: &str) -> String {
    if log.is_empty() { String::new() } else { format!(". It printed: {log}") }
}

fn seen_inside(failure: Option<&Cause>) -> String {
    failure.map(|failure| format!(", and inside it {failure}")).unwrap_or_default()
}

impl ContainerFault {
    /// Whether someone else may have ended the Pod, as the scheduler does for one of a higher priority.
    pub(super) fn may_be_eviction(&self) -> bool {
        match self {
            Self::Ended { exit, .. } => {
                (exit.code == 0 || SIGNALLED.contains(&exit.code)) && exit.reason != "OOMKilled"
            }
            Self::Lost(shimwright_cri::Error::NotFound(_)) => true,
            _ => false,
        }
    }
}

/// Waits until the kubelet has created the Pod's container.
pub(super) async fn container_of(prover: &Prover<'_>, pod: &str) -> Container {
    let pace = Pace::start();
    loop {
        // An error is tried again, since the daemon may only be busy. The caller has a deadline.
        if let Ok(Some(container)) =
            prover.daemon.client.find_container(pod, Probe::CONTAINER).await
        {
            return container;
        }
        pace.pause().await;
    }
}

/// Returns the checks that the container has passed, and leaves its pod stopped. The caller has a
/// deadline.
pub(super) async fn examine_container(
    prover: &Prover<'_>,
    subject: &ProofSubject<'_>,
    container: &Container,
) -> Result<Vec<ProofCheck>, ContainerFault> {
    let mut checks = vec![ProofCheck::Start];
    if subject.probe.image.is_some() {
        // The class has its own test image. The binary is checked first, because the kubelet stops
        // the sandbox once the container has ended.
        checks.extend(check_binary(prover, subject, container)?);
        wait_for_success(prover, container).await?;
        checks.push(ProofCheck::Command);
    } else {
        let pid = wait_until_running(prover, container, "").await?;
        match check_own_container(prover, subject, container, pid).await {
            Ok(more) => checks.extend(more),
            Err(fault) => {
                // A container that has ended meanwhile explains any other fault.
                wait_until_running(prover, container, "").await?;
                return Err(fault);
            }
        }
    }
    prover.daemon.client.stop_sandbox(&container.sandbox).await.map_err(ContainerFault::Stop)?;
    Ok(checks)
}

/// Checks a container that runs our own probe program.
async fn check_own_container(
    prover: &Prover<'_>,
    subject: &ProofSubject<'_>,
    container: &Container,
    pid: Option<u32>,
) -> Result<Vec<ProofCheck>, ContainerFault> {
    let mut checks = Vec::from_iter(check_binary(prover, subject, container)?);
    match subject.ability {
        Ability::Exec => {
            let printed =
                run_probe(prover, container, &["greet"]).await.map_err(ContainerFault::Exec)?;
            if !printed.contains(Probe::GREETING) {
                return Err(ContainerFault::Exec(
                    format!("its output is lost, but for {printed:?}").into(),
                ));
            }
            checks.push(ProofCheck::Exec);
        }
        Ability::Module => {
            wait_until_running(prover, container, Probe::GREETING).await?;
            checks.push(ProofCheck::Module);
        }
        Ability::StartOnly => {}
    }
    checks.extend(check_memory_limit(prover, subject, container, pid).await?);
    Ok(checks)
}

/// Checks that the container's memory limit is in force. `None` if that cannot be shown, because
/// the pod as a whole has no limit.
async fn check_memory_limit(
    prover: &Prover<'_>,
    subject: &ProofSubject<'_>,
    container: &Container,
    pid: Option<u32>,
) -> Result<Option<ProofCheck>, ContainerFault> {
    let bytes = subject.probe.memory_limit();
    match memory_limit::verdict(&prover.node.root, pid, container, bytes) {
        Verdict::InForce => {}
        Verdict::OutsideItsPod(cgroup) => return Err(ContainerFault::OutsideItsPod(cgroup)),
        // The kubelet gave the pod no limit, but a virtual machine's own kernel still holds the
        // container to its own.
        Verdict::InUnlimitedPod => {
            let fill = ["memory", &bytes.to_string()];
            if subject.ability != Ability::Exec
                || run_probe(prover, container, &fill).await.is_err()
            {
                return Ok(None);
            }
        }
        Verdict::NotSeen if subject.ability == Ability::Exec => {
            let tried = run_probe(prover, container, &["memory", &bytes.to_string()]).await;
            tried.map_err(|cause| ContainerFault::Unlimited { inside: Some(cause) })?;
        }
        Verdict::NotSeen => return Err(ContainerFault::Unlimited { inside: None }),
    }
    Ok(Some(ProofCheck::MemoryLimit))
}

/// Runs `shimwright-installer probe` in the container, and gives what it or the runtime printed.
async fn run_probe(
    prover: &Prover<'_>,
    container: &Container,
    words: &[&str],
) -> Result<String, Cause> {
    let command = [&[Probe::PROGRAM, "probe"], words].concat();
    match prover.daemon.client.exec_sync(container, &command, EXEC_LIMIT).await {
        Ok(output) if output.code == 0 => Ok(output.printed),
        Ok(output) => {
            Err(format!("the command exited with {}: {}", output.code, output.printed).into())
        }
        Err(error) => Err(error.into()),
    }
}

/// Waits until the container runs and has printed `words`. Returns its process ID, if the daemon
/// tells one.
async fn wait_until_running(
    prover: &Prover<'_>,
    container: &Container,
    words: &str,
) -> Result<Option<u32>, ContainerFault> {
    let pace = Pace::start();
    loop {
        let status = status_of(prover, container).await?;
        let log = || last_logged(prover, &status.log_path);
        match status.state {
            ContainerState::Exited(exit) => return Err(ContainerFault::Ended { exit, log: log() }),
            ContainerState::Running { pid } if words.is_empty() || log().contains(words) => {
                return Ok(pid);
            }
            _ => pace.pause().await,
        }
    }
}

async fn wait_for_success(
    prover: &Prover<'_>,
    container: &Container,
) -> Result<(), ContainerFault> {
    let pace = Pace::start();
    loop {
        let status = status_of(prover, container).await?;
        match status.state {
            ContainerState::Exited(Exit { code: 0, .. }) => return Ok(()),
            ContainerState::Exited(exit) => {
                return Err(ContainerFault::Ended {
                    exit,
                    log: last_logged(prover, &status.log_path),
                });
            }
            _ => pace.pause().await,
        }
    }
}

/// Asks again after each timeout, since a busy daemon is no fault of the handler. The caller has a
/// deadline.
async fn status_of(
    prover: &Prover<'_>,
    container: &Container,
) -> Result<ContainerStatus, ContainerFault> {
    loop {
        match prover.daemon.client.container_status(container).await {
            Err(shimwright_cri::Error::TimedOut(..)) => {}
            answer => return answer.map_err(ContainerFault::Lost),
        }
    }
}

fn last_logged(prover: &Prover<'_>, path: &str) -> String {
    let content = prover.node.root.local(path.into()).and_then(std::fs::read);
    last_lines(&String::from_utf8_lossy(&content.unwrap_or_default()))
}

/// Checks that the container ran under the binary that its class names. `None` if the class names
/// none, or the daemon does not show which it ran.
fn check_binary(
    prover: &Prover<'_>,
    subject: &ProofSubject<'_>,
    container: &Container,
) -> Result<Option<ProofCheck>, ContainerFault> {
    let Some(expected) = &subject.binary else { return Ok(None) };
    let root = &prover.node.root;
    let programs = programs_of(prover, container);
    // Under CRI-O only a shim's process shows, and a launcher has become its binary by then.
    let launched = launcher::target(root, expected).map(|binary| real(root, &binary));
    let is_expected = |path: &Utf8PathBuf| {
        let found = real(root, path);
        path == expected || found == real(root, expected) || launched.as_ref() == Some(&found)
    };
    if programs.is_empty() {
        Ok(None)
    } else if programs.iter().any(is_expected) {
        Ok(Some(ProofCheck::Binary))
    } else {
        let found = Vec::from_iter(programs.iter().map(|path| path.as_str())).join(" and ");
        Err(ContainerFault::OtherBinary { found, expected: expected.clone() })
    }
}

/// The shim and the OCI runtime that the daemon has started the pod with.
fn programs_of(prover: &Prover<'_>, container: &Container) -> Vec<Utf8PathBuf> {
    let sandbox = container.sandbox.as_str();
    let mut programs = Vec::new();
    match &prover.daemon.status.containerd {
        Some(containerd) => {
            for id in [sandbox, &container.id] {
                let namespace = KUBERNETES_NAMESPACE.to_owned();
                let task = TaskId { namespace, container: id.to_owned() };
                for program in Bundle::of(containerd, task).programs(&prover.node.root) {
                    if !programs.contains(&program) {
                        programs.push(program);
                    }
                }
            }
        }
        None => {
            let mut keepers = Keeper::all();
            keepers.retain(|keeper| keeper.keeps_pod(sandbox, &container.pod_uid));
            programs.extend(keepers.iter().filter_map(Keeper::runtime));
        }
    }
    programs
}

fn real(root: &Root, path: &Utf8Path) -> Utf8PathBuf {
    root.real(path).unwrap_or_else(|_| path.to_owned())
}

/// The end of a log in CRI's format, where each line starts with a time, a stream and a tag.
fn last_lines(log: &str) -> String {
    let lines = Vec::from_iter(log.lines().filter_map(|line| line.splitn(4, ' ').nth(3)));
    lines[lines.len().saturating_sub(LOG_LINES)..].join("\n")
}
