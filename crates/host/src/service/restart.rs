//! Restarts the daemon, and judges it by CRI: a service manager calls it active even with CRI dead.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use camino::Utf8Path;
use nix::time::{ClockId, clock_gettime};
use shimwright_cri::Client;
use tokio::time::{Instant, sleep, timeout};

use super::on_node::{self, Program};
use super::progress::{Cri, LONGEST, Progress, QUIET, QUIET_EMBEDDED, Unit, Verdict};
use super::systemd::Systemd;
use super::{ASK_EVERY, Manager, Service, strays};
use crate::Error;
use crate::process::Process;
use crate::root::Root;

/// A daemon may take connections long before it answers them.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
/// Most restarts are over before systemd need be asked anything more.
const ASK_MANAGER_EVERY: Duration = Duration::from_millis(500);
/// CRI is down while the log is read.
const LOG_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_QUOTED_CHARS: usize = 400;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    Forward,
    Back,
}

impl Service {
    /// Succeeds once a new process answers CRI. Follow it with [`Self::revive_dependents`].
    pub(crate) async fn restart(&self, root: &Root, direction: Direction) -> Result<(), Error> {
        tracing::info!(service = self.name, "restarting");
        // Only a daemon that starts after this can have read the config as it is now.
        let asked = clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(Duration::MAX, Duration::from);
        let log_from = SystemTime::now();
        strays::gather(root);
        let job_runs = AtomicBool::new(true);
        let job = async {
            let outcome = self.ask_manager(root).await;
            job_runs.store(false, Ordering::Relaxed);
            outcome
        };
        // A manager that is content has shown nothing, and may take minutes to say so.
        let result = tokio::select! {
            Err(cause) = job => Err(cause),
            answered = self.wait_for_cri(root, asked, direction, &job_runs) => answered,
        };
        let Err(cause) = result else { return Ok(()) };
        let cause = match self.last_words(root, log_from).await {
            Some(words) => format!("{cause}, and it said: {words}"),
            None => cause,
        };
        Err(Error::Restart { service: self.name.clone(), cause })
    }

    /// A drop-in that is read after ours may name a binary too.
    pub(crate) async fn ensure_it_runs(&self, root: &Root, binary: &Utf8Path) -> Result<(), Error> {
        let running =
            self.socket.pid(root).await.and_then(Process::open).and_then(Process::executable);
        match running.map_err(|cause| self.socket.error(cause))? {
            running if root.real(binary).is_ok_and(|wanted| wanted == running) => Ok(()),
            other => Err(Error::Restart {
                service: self.name.clone(),
                cause: format!("it runs {other} in place of {binary}; check its unit's drop-ins"),
            }),
        }
    }

    /// The services that depend on the daemon, such as a kubelet, are left running.
    async fn ask_manager(&self, root: &Root) -> Result<(), String> {
        match self.manager {
            Manager::Systemd => {
                let queued = async {
                    let mut systemd = Systemd::connect(root).await?;
                    systemd.restart(&self.name).await.map(|job| (systemd, job))
                };
                let (mut systemd, job) = queued.await.map_err(|cause| cause.to_string())?;
                // If systemd hangs up, as it does to re-execute, CRI alone decides.
                match systemd.failure_of(&job).await {
                    Ok(Some(result)) => Err(format!("systemd's job ended as {result:?}")),
                    Ok(None) | Err(_) => Ok(()),
                }
            }
            Manager::OpenRc => {
                on_node::run("rc-service".into(), &["--nodeps", &self.name, "restart"])
                    .await
                    .map_err(|cause| format!("rc-service: {cause}"))
            }
            Manager::Person => Err("the node has no service manager".to_owned()),
        }
    }

    async fn wait_for_cri(
        &self,
        root: &Root,
        asked: Duration,
        direction: Direction,
        job_runs: &AtomicBool,
    ) -> Result<(), String> {
        let mut progress = Progress::new(match direction {
            Direction::Forward if self.embedded => QUIET_EMBEDDED,
            Direction::Forward => QUIET,
            Direction::Back => LONGEST,
        });
        let started = Instant::now();
        let mut ask_manager_at = started + ASK_MANAGER_EVERY;
        loop {
            let cri = self.ask_cri(root, asked).await;
            let unit = if job_runs.load(Ordering::Relaxed) {
                Unit::JobRuns
            } else if cri == Cri::Silent && Instant::now() >= ask_manager_at {
                ask_manager_at = Instant::now() + ASK_MANAGER_EVERY;
                self.look_at_unit(root, direction).await
            } else {
                Unit::Unknown
            };
            match progress.judge(cri, unit, started.elapsed()) {
                Verdict::Up => return Ok(()),
                Verdict::Failed(failure) => return Err(failure.to_string()),
                Verdict::Wait => sleep(ASK_EVERY).await,
            }
        }
    }

    /// Only a process that started after `asked` counts.
    async fn ask_cri(&self, root: &Root, asked: Duration) -> Cri {
        let listener = self.socket.pid(root).await.and_then(Process::open);
        let Ok(socket) = root.local(&self.socket.0) else { return Cri::Silent };
        if !listener.is_ok_and(|daemon| daemon.started_since(asked)) {
            return Cri::Silent;
        }
        let status = async { Client::connect(&socket).await?.status().await };
        match timeout(ANSWER_TIMEOUT, status).await {
            Ok(Ok(_)) => Cri::Answers,
            Ok(Err(shimwright_cri::Error::NotServed)) => Cri::NotServed,
            Ok(Err(shimwright_cri::Error::Starting)) => Cri::LoadingPods,
            Ok(Err(_)) | Err(_) => Cri::Silent,
        }
    }

    async fn look_at_unit(&self, root: &Root, direction: Direction) -> Unit {
        // A distribution's process is busy whether or not its containerd ever comes.
        if self.manager != Manager::Systemd || !self.is_its_own {
            return Unit::Unknown;
        }
        let unit = async { Systemd::connect(root).await?.service(&self.name).await }.await;
        match unit.map(|unit| unit.main_pid) {
            // On the way back, systemd's own next try is the last hope.
            Ok(0) if direction == Direction::Forward => Unit::Exited,
            Ok(pid) => (Process::open(pid).and_then(Process::cpu_ticks))
                .map_or(Unit::Unknown, |cpu| Unit::Runs { cpu }),
            Err(_) => Unit::Unknown,
        }
    }

    /// The line of the service's log that best says why it failed.
    async fn last_words(&self, root: &Root, since: SystemTime) -> Option<String> {
        if self.manager != Manager::Systemd {
            return None;
        }
        let since = since.duration_since(UNIX_EPOCH).ok()?;
        let arguments = vec![
            format!("_SYSTEMD_UNIT={}", self.name),
            format!("--since=@{}.{:06}", since.as_secs(), since.subsec_micros()),
            "--lines=200".to_owned(),
            "--output=cat".to_owned(),
        ];
        let log = Program::new("journalctl".into(), arguments).run(root, &[], LOG_TIMEOUT).await;
        let log = String::from_utf8_lossy(&log.ok()?).into_owned();
        Some(complaint_in(&log)?.chars().take(MAX_QUOTED_CHARS).collect())
    }
}

/// The last line that is more than routine. The old daemon's farewell is routine.
fn complaint_in(log: &str) -> Option<&str> {
    let is_routine = |line: &&str| {
        ["level=info", "level=debug", "level=trace"].iter().any(|level| line.contains(level))
    };
    let mut lines = log.lines().rev().filter(|line| !line.trim().is_empty() && !is_routine(line));
    let about_cri =
        lines.clone().find(|line| line.contains("failed to load plugin") && line.contains("cri"));
    about_cri.or_else(|| lines.next())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_daemons_complaint_is_quoted_and_its_routine_is_not() {
        let routine = "time=1 level=info msg=\"Stop CRI service\"\n";
        assert_eq!(complaint_in(routine), None);
        let fatal = format!("{routine}containerd: no such address\n{routine}");
        assert_eq!(complaint_in(&fatal), Some("containerd: no such address"));
    }
}
