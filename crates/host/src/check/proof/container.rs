//! Examines the container of one probe Pod.

use std::fs::File;
use std::time::Duration;

use camino::Utf8PathBuf;
use shimwright_api::{Probe, ProofCheck};
use shimwright_cri::{Container, ContainerState, ContainerStatus, Exit};
use shimwright_node_plan::logs::clean;
use shimwright_node_plan::proof::binary::{self, OtherBinary};
use shimwright_node_plan::proof::memory_limit::LimitFault;
use shimwright_node_plan::proof::{Ability, ProofSubject, pod};

use super::pace::Pace;
use super::prover::Prover;
use crate::interface::cause::Cause;
use crate::sys::bundle::Bundle;
use crate::sys::keeper::Keeper;
use crate::sys::log_file::last_lines_in;
use crate::sys::memory_limit;

/// The timeout of a command in a probe's container, which may be in an emulated virtual machine.
const EXEC_LIMIT: Duration = Duration::from_secs(60);
/// How many lines of a container's log a message quotes.
const LOG_LINES: usize = 10;
/// How much of a container's log is read.
const LOG_BYTES: u64 = 64 << 10;

/// Why a container does not prove its handler.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ContainerFault {
    #[error("its container ended with {exit}{}", printed(.log))]
    Ended { exit: Exit, log: String },
    #[error(transparent)]
    OtherBinary(#[from] OtherBinary),
    #[error("no command can be run in its container: {0}")]
    Exec(#[source] Cause),
    #[error(transparent)]
    Limit(#[from] LimitFault),
    #[error("its pod cannot be stopped: {0}")]
    Stop(#[source] shimwright_cri::Error),
    #[error("the daemon gives no status for its container: {0}")]
    Lost(#[source] shimwright_cri::Error),
}

fn printed(log: &str) -> String {
    if log.is_empty() {
        return String::new();
    }
    let lines = Vec::from_iter(log.lines());
    format!(". It printed: {}", lines[lines.len().saturating_sub(LOG_LINES)..].join("\n"))
}

impl ContainerFault {
    /// Whether someone else may have ended the Pod, as the scheduler does for one of a higher priority.
    pub(super) fn may_be_eviction(&self) -> bool {
        match self {
            Self::Ended { exit, .. } => pod::may_be_eviction(exit.code, &exit.reason),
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

/// Examines the container, stops its pod, and returns the checks that it has passed. This may wait
/// for ever, so the caller sets a deadline.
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
        tracing::debug!(container = %container.id, "the container runs");
        match check_own_container(prover, subject, container, pid).await {
            Ok(more) => checks.extend(more),
            Err(fault) => {
                // A container that has ended meanwhile explains any other fault.
                wait_until_running(prover, container, "").await?;
                return Err(fault);
            }
        }
    }
    tracing::debug!(container = %container.id, "the container has passed; stopping its pod");
    prover.daemon.client.stop_sandbox(&container.sandbox).await.map_err(ContainerFault::Stop)?;
    tracing::debug!(container = %container.id, "the pod is stopped");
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
                    format!("the command's output did not come back, only {printed:?}").into(),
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
    let verdict = memory_limit::verdict(&prover.node.root, pid, container, bytes);
    let mut inside = None;
    if verdict.needs_test_inside(subject.ability) {
        let filled = run_probe(prover, container, &["memory", &bytes.to_string()]).await;
        inside = Some(filled.map(drop));
    }
    Ok(verdict.conclude(inside)?)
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
            Err(format!("the command exited with {}: {}", output.code, clean(&output.printed))
                .into())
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

/// Waits until the container has exited, and fails unless it did so with 0.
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

/// The container's status. It is asked for again after each timeout, since a busy daemon is no fault
/// of the handler. The caller has a deadline.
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

/// The end of a container's log. In CRI's format, each line starts with a time, a stream and a tag.
fn last_logged(prover: &Prover<'_>, path: &str) -> String {
    let Ok(mut file) = prover.node.root.local(path.into()).and_then(File::open) else {
        return String::new();
    };
    let log = last_lines_in(&mut file, 0..u64::MAX, LOG_BYTES);
    clean(&Vec::from_iter(log.lines().filter_map(|line| line.splitn(4, ' ').nth(3))).join("\n"))
}

/// Checks that the container ran under the binary that its class names. `None` if the class names
/// none, or the daemon does not show which it ran.
fn check_binary(
    prover: &Prover<'_>,
    subject: &ProofSubject<'_>,
    container: &Container,
) -> Result<Option<ProofCheck>, ContainerFault> {
    let Some(expected) = &subject.binary else { return Ok(None) };
    Ok(binary::check(&prover.node.root, expected, &programs_of(prover, container))?)
}

/// The shim and the OCI runtime that the daemon has started the pod with.
fn programs_of(prover: &Prover<'_>, container: &Container) -> Vec<Utf8PathBuf> {
    let sandbox = container.sandbox.as_str();
    let mut programs = Vec::new();
    match &prover.daemon.status.containerd {
        Some(containerd) => {
            for id in [sandbox, &container.id] {
                for program in Bundle::in_kubernetes(containerd, id).programs(&prover.node.root) {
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
