//! Restarts the daemon, and judges the restart by CRI: a service manager calls the daemon active
//! even when its CRI is dead.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use camino::Utf8Path;
use nix::time::{ClockId, clock_gettime};
use shimwright_cri::Client;
use shimwright_node_plan::logs::{complaint_in, daemon_lines};
use shimwright_node_plan::program::Program;
use shimwright_node_plan::record::{Manager, Service};
use shimwright_node_plan::restart_wait::{
    CriState, RestartProgress, UnfinishedStart, UnitState, WaitDecision, kubelets_redial,
};
use shimwright_node_plan::sequence::Direction;
use tokio::time::{Instant, sleep, timeout};

use crate::interface::cause::{Cause, in_context};
use crate::interface::error::Error;
use crate::sys::bundle::Bundle;
use crate::sys::daemon_log::journal_time;
use crate::sys::manager::ASK_DAEMON_EVERY;
use crate::sys::on_node::run_on_node;
use crate::sys::process::Process;
use crate::sys::root::Root;
use crate::sys::socket::Socket;
use crate::sys::systemd::client::Systemd;
use crate::sys::{on_node, strays};

/// How long one question to CRI may take. A daemon may take connections long before it answers
/// them.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
/// How often systemd is asked about the unit. Most restarts are over before the first time.
const ASK_MANAGER_EVERY: Duration = Duration::from_millis(500);
/// How long reading the log of a failed restart may take. It is short, because CRI stays down
/// meanwhile.
const LOG_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_QUOTED_CHARS: usize = 400;

/// Why a restart has failed, and what the service's log says about it.
#[derive(Debug, thiserror::Error)]
#[error("{cause}, and it said: {words}")]
struct WithLastWords {
    #[source]
    cause: Cause,
    words: String,
}

/// Has the service manager restart the daemon, and succeeds once a new process answers CRI. Returns
/// the time by which the kubelet will have connected to it again.
pub(crate) async fn restart_daemon(
    service: &Service,
    root: &Root,
    direction: Direction,
) -> Result<Instant, Error> {
    tracing::info!(service = service.name, "restarting");
    let_it_finish_starting(service, root).await;
    note_shims_of_containers(service, root).await;
    // Only a daemon that starts after this can have read the config as it is now.
    let asked = clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(Duration::MAX, Duration::from);
    let log_from = SystemTime::now();
    strays::gather(root);
    tracing::debug!("asking for the restart");
    let outage_began = Instant::now();
    let job_runs = AtomicBool::new(true);
    let job = async {
        let outcome = ask_manager(service, root).await;
        job_runs.store(false, Ordering::Relaxed);
        outcome
    };
    // Only a failed job ends the wait. A job that succeeds proves nothing, and may take minutes.
    let result = tokio::select! {
        Err(cause) = job => Err(cause),
        answered = wait_for_cri(service, root, asked, direction, &job_runs) => answered,
    };
    let cause = match result {
        Ok(outage_ended) => return Ok(outage_ended + kubelets_redial(outage_ended - outage_began)),
        Err(cause) => cause,
    };
    let cause = match last_words(service, root, log_from).await {
        Some(words) => WithLastWords { cause, words }.into(),
        None => cause,
    };
    Err(Error::Restart { service: service.name.clone(), cause })
}

/// Fails unless the daemon runs `binary`. A drop-in that systemd reads after ours may name another
/// one.
pub(crate) async fn ensure_it_runs(
    service: &Service,
    root: &Root,
    binary: &Utf8Path,
) -> Result<(), Error> {
    let running =
        Socket::of(service).pid(root).await.and_then(Process::open).and_then(Process::executable);
    match running.map_err(|cause| Socket::of(service).error(cause))? {
        running if root.real(binary).is_ok_and(|wanted| wanted == running) => Ok(()),
        other => Err(Error::Restart {
            service: service.name.clone(),
            cause: format!("it runs {other} in place of {binary}; check its unit's drop-ins")
                .into(),
        }),
    }
}

/// Waits while the daemon is in the middle of a start. containerd takes connections only once it has
/// reached all its shims.
async fn let_it_finish_starting(service: &Service, root: &Root) {
    let mut start = UnfinishedStart::default();
    let began = Instant::now();
    while Socket::of(service).pid(root).await.is_err() {
        let unit = timeout(ANSWER_TIMEOUT, look_at_unit(service, root)).await;
        if !start.is_worth_waiting_for(unit.unwrap_or(UnitState::Unknown), began.elapsed()) {
            tracing::warn!(service = service.name, "the daemon is not up, and is restarted");
            return;
        }
        sleep(ASK_DAEMON_EVERY).await;
    }
}

/// Has containerd find each container's shim after the restart. A failure is no reason to stop,
/// since an undo must also restart a daemon that does not answer.
async fn note_shims_of_containers(service: &Service, root: &Root) {
    let socket = Socket::of(service);
    if let Ok(Ok(status)) = timeout(ANSWER_TIMEOUT, socket.status(root)).await
        && let Some(containerd) = &status.containerd
        && let Err(error) = Bundle::note_shims_of_containers(root, containerd)
    {
        tracing::warn!(%error, "could not note the shims of the running containers");
    }
}

/// Asks for the restart, and waits for the manager's job. The services that depend on the daemon,
/// such as a kubelet, are left running.
async fn ask_manager(service: &Service, root: &Root) -> Result<(), Cause> {
    match service.manager {
        Manager::Systemd => {
            let mut systemd = Systemd::connect(root).await?;
            let job = systemd.restart(&service.name).await?;
            // If systemd hangs up, as it does to re-execute, CRI alone decides.
            match systemd.failure_of(&job).await {
                Ok(Some(result)) => Err(format!("systemd's job ended as {result:?}").into()),
                Ok(None) | Err(_) => Ok(()),
            }
        }
        Manager::OpenRc => {
            on_node::run("rc-service".into(), &["--nodeps", &service.name, "restart"])
                .await
                .map_err(|cause| in_context("rc-service", cause))
        }
        Manager::Person => Err("the node has no service manager".into()),
    }
}

/// Watches the daemon and its unit until [`RestartProgress`] says that the restart has worked or
/// failed. Returns the time since which the daemon has given some answer. On a node with many pods,
/// containerd takes connections long before it has found them all again.
async fn wait_for_cri(
    service: &Service,
    root: &Root,
    asked: Duration,
    direction: Direction,
    job_runs: &AtomicBool,
) -> Result<Instant, Cause> {
    let mut progress = RestartProgress::new(direction, service.embedded);
    let started = Instant::now();
    let mut ask_manager_at = started + ASK_MANAGER_EVERY;
    let mut reachable_since = None;
    loop {
        let cri = ask_cri(service, root, asked).await;
        if cri == CriState::Silent {
            reachable_since = None;
        } else if reachable_since.is_none() {
            tracing::debug!(?cri, "the new daemon takes connections");
            reachable_since = Some(Instant::now());
        }
        let unit = if job_runs.load(Ordering::Relaxed) {
            UnitState::JobRuns
        } else if cri == CriState::Silent && Instant::now() >= ask_manager_at {
            ask_manager_at = Instant::now() + ASK_MANAGER_EVERY;
            look_at_unit(service, root).await
        } else {
            UnitState::Unknown
        };
        match progress.judge(cri, unit, started.elapsed()) {
            WaitDecision::Up => return Ok(reachable_since.unwrap_or_else(Instant::now)),
            WaitDecision::Failed(failure) => return Err(failure.into()),
            WaitDecision::Wait => sleep(ASK_DAEMON_EVERY).await,
        }
    }
}

/// Asks the new daemon for its status. A process that started before `asked`, a time since boot, is
/// the old daemon and counts as silent.
async fn ask_cri(service: &Service, root: &Root, asked: Duration) -> CriState {
    let listener = Socket::of(service).pid(root).await.and_then(Process::open);
    let Ok(socket) = root.local(&service.socket) else { return CriState::Silent };
    if !listener.is_ok_and(|daemon| daemon.started_since(asked)) {
        return CriState::Silent;
    }
    let status = async { Client::connect(&socket).await?.status().await };
    match timeout(ANSWER_TIMEOUT, status).await {
        Ok(Ok(_)) => CriState::Answers,
        Ok(Err(shimwright_cri::Error::NotServed)) => CriState::NotServed,
        Ok(Err(shimwright_cri::Error::Starting)) => CriState::LoadingPods,
        Ok(Err(_)) | Err(_) => CriState::Silent,
    }
}

async fn look_at_unit(service: &Service, root: &Root) -> UnitState {
    // In a distribution's unit, such as k3s's, the process is busy whether or not its containerd
    // ever starts.
    if service.manager != Manager::Systemd || !service.is_its_own {
        return UnitState::Unknown;
    }
    let unit = async { Systemd::connect(root).await?.service(&service.name).await }.await;
    match unit.map(|unit| unit.main_pid) {
        Ok(0) => UnitState::Exited,
        Ok(pid) => (Process::open(pid).and_then(Process::cpu_ticks))
            .map_or(UnitState::Unknown, |cpu| UnitState::Runs { cpu }),
        Err(_) => UnitState::Unknown,
    }
}

/// The line of the service's log that best says why it failed.
async fn last_words(service: &Service, root: &Root, since: SystemTime) -> Option<String> {
    if service.manager != Manager::Systemd {
        return None;
    }
    let arguments = vec![
        format!("_SYSTEMD_UNIT={}", service.name),
        format!("--since={}", journal_time(since)),
        "--lines=200".to_owned(),
        "--output=cat".to_owned(),
    ];
    let log =
        run_on_node(&Program::new("journalctl".into(), arguments), root, &[], LOG_TIMEOUT).await;
    let log = daemon_lines(&String::from_utf8_lossy(&log.ok()?));
    Some(complaint_in(&log)?.chars().take(MAX_QUOTED_CHARS).collect())
}
