//! systemd, over its private socket: no D-Bus daemon or `systemctl` is needed, and its overall
//! state, such as `degraded`, does not matter.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;
use shimwright_node_plan::discovery::SystemdUnit;
use shimwright_node_plan::preflight::reload::DeviceRules;
use zvariant::{OwnedObjectPath, OwnedValue, Type, Value};

use super::wire;
use crate::interface::error::Error;
use crate::sys::root::Root;

const SOCKET: &str = "/run/systemd/private";
const MANAGER_PATH: &str = "/org/freedesktop/systemd1";
/// How long one call may take. systemd answers from memory, but not while it reloads.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const JOB_TIMEOUT: Duration = Duration::from_secs(45);
/// The pause before a transient service is started again: long enough to stay inside systemd's
/// default start limit.
const RETRY_MICROSECONDS: u64 = 3_000_000;
/// The job mode that touches no other unit. By default, systemd would also restart or stop each
/// unit that requires this one, as the kubelet does containerd on EKS and CRI-O on OpenShift.
const THIS_UNIT_ALONE: &str = "ignore-requirements";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
const UNIT: &str = "org.freedesktop.systemd1.Unit";
const SERVICE: &str = "org.freedesktop.systemd1.Service";
const SCOPE: &str = "org.freedesktop.systemd1.Scope";

/// One `ExecStart`: the program, its words, and what became of its last run.
type Exec = (String, Vec<String>, bool, u64, u64, u64, u64, u32, i32, i32);

pub(crate) struct Systemd(wire::Connection);

/// Where a service's unit takes its variables from.
pub(crate) struct ServiceEnvironment {
    /// Its `Environment=`.
    pub(crate) variables: BTreeMap<String, String>,
    /// The paths of its `EnvironmentFile=`.
    pub(crate) files: Vec<Utf8PathBuf>,
}

/// A scope unit, which is what a container runs in under the systemd cgroup driver.
pub(crate) struct ScopeUnit {
    pub(crate) name: String,
    pub(crate) devices: DeviceRules,
}

/// A job in systemd's queue.
pub(crate) struct Job(OwnedObjectPath);

async fn in_time<T>(call: impl Future<Output = io::Result<T>>) -> Result<T, Error> {
    let result = tokio::time::timeout(CALL_TIMEOUT, call).await;
    result.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(Error::Systemd)
}

impl Systemd {
    pub(crate) fn is_running(root: &Root) -> bool {
        !root.is_at_rest() && root.exists(SOCKET)
    }

    pub(crate) async fn connect(root: &Root) -> Result<Self, Error> {
        in_time(async { wire::Connection::open(&root.local(SOCKET.into())?).await }).await.map(Self)
    }

    /// The first number in systemd's version, which reads like `239 (239-78.el8)` or `v255.4`.
    pub(crate) async fn version(&mut self) -> Result<Option<u32>, Error> {
        let text: String = in_time(self.property(MANAGER_PATH, MANAGER, "Version")).await?;
        Ok(text.split(|letter: char| !letter.is_ascii_digit()).find_map(|part| part.parse().ok()))
    }

    /// The service of a process, or `None` if it is in some other kind of unit.
    pub(crate) async fn service_of(&mut self, pid: u32) -> Result<Option<SystemdUnit>, Error> {
        let name: String = in_time(async {
            let path: OwnedObjectPath = self.manager("GetUnitByPID", &(pid,)).await?.body()?;
            self.property(&path, UNIT, "Id").await
        })
        .await?;
        if name.ends_with(".service") { self.service(&name).await.map(Some) } else { Ok(None) }
    }

    /// The scope of a process, or `None` if it is in some other kind of unit.
    pub(crate) async fn scope_of(&mut self, pid: u32) -> Result<Option<ScopeUnit>, Error> {
        in_time(async {
            let path: OwnedObjectPath = self.manager("GetUnitByPID", &(pid,)).await?.body()?;
            let name: String = self.property(&path, UNIT, "Id").await?;
            if !name.ends_with(".scope") {
                return Ok(None);
            }
            let policy: String = self.property(&path, SCOPE, "DevicePolicy").await?;
            let allowed: Vec<(String, String)> = self.property(&path, SCOPE, "DeviceAllow").await?;
            Ok(Some(ScopeUnit { name, devices: DeviceRules { policy, allowed } }))
        })
        .await
    }

    pub(crate) async fn service(&mut self, name: &str) -> Result<SystemdUnit, Error> {
        let name = format!("{}.service", name.trim_end_matches(".service"));
        in_time(async {
            let path = self.load(&name).await?;
            let main_pid = self.property(&path, SERVICE, "MainPID").await?;
            let kill_mode = self.property(&path, SERVICE, "KillMode").await?;
            Ok(SystemdUnit { name, main_pid, kill_mode })
        })
        .await
    }

    /// The words of a service's command, with no variable filled in.
    pub(crate) async fn command_of(&mut self, service: &str) -> Result<Vec<String>, Error> {
        in_time(async {
            let path = self.load(service).await?;
            let commands: Vec<Exec> = self.property(&path, SERVICE, "ExecStart").await?;
            Ok(commands.into_iter().next().map(|(_, words, ..)| words).unwrap_or_default())
        })
        .await
    }

    pub(crate) async fn environment_of(
        &mut self,
        service: &str,
    ) -> Result<ServiceEnvironment, Error> {
        in_time(async {
            let path = self.load(service).await?;
            let settings: Vec<String> = self.property(&path, SERVICE, "Environment").await?;
            let pairs = settings.iter().filter_map(|setting| setting.split_once('='));
            let files: Vec<(String, bool)> =
                self.property(&path, SERVICE, "EnvironmentFiles").await?;
            Ok(ServiceEnvironment {
                variables: pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
                files: files.into_iter().map(|(file, _is_optional)| file.into()).collect(),
            })
        })
        .await
    }

    /// The folders under `/run` that systemd deletes when it restarts a service.
    pub(crate) async fn folders_deleted_with(
        &mut self,
        service: &str,
    ) -> Result<Vec<String>, Error> {
        in_time(async {
            let path = self.load(service).await?;
            // systemd has this only from version 235, and kept nothing before.
            let keeps = self.property::<String>(&path, SERVICE, "RuntimeDirectoryPreserve").await;
            if keeps.is_ok_and(|keeps| keeps != "no") {
                return Ok(Vec::new());
            }
            self.property(&path, SERVICE, "RuntimeDirectory").await
        })
        .await
    }

    /// The units that systemd stops when it stops `unit`.
    pub(crate) async fn units_that_stop_with(&mut self, unit: &str) -> Result<Vec<String>, Error> {
        in_time(async {
            let path = self.load(unit).await?;
            let mut units = Vec::new();
            for relation in ["RequiredBy", "RequisiteOf", "BoundBy", "ConsistsOf"] {
                units.extend(self.property::<Vec<String>>(&path, UNIT, relation).await?);
            }
            // systemd has this one only from version 249.
            let newer = self.property::<Vec<String>>(&path, UNIT, "PropagatesStopTo").await;
            units.extend(newer.unwrap_or_default());
            Ok(units)
        })
        .await
    }

    /// Whether a unit runs, or systemd is about to start it again by itself.
    pub(crate) async fn is_up(&mut self, unit: &str) -> Result<bool, Error> {
        in_time(async {
            let path = self.load(unit).await?;
            let state: String = self.property(&path, UNIT, "ActiveState").await?;
            let detail: String = self.property(&path, UNIT, "SubState").await?;
            Ok(state == "active" || state == "reloading" || detail == "auto-restart")
        })
        .await
    }

    /// Whether systemd has this unit in memory, even if only as one that it did not find.
    pub(crate) async fn holds(&mut self, unit: &str) -> bool {
        in_time(self.manager("GetUnit", &(unit,))).await.is_ok()
    }

    /// Whether systemd takes a unit to have no file.
    pub(crate) async fn is_missing(&mut self, unit: &str) -> Result<bool, Error> {
        in_time(async {
            let path = self.load(unit).await?;
            let state: String = self.property(&path, UNIT, "LoadState").await?;
            Ok(state == "not-found")
        })
        .await
    }

    /// Has systemd read its unit files again.
    pub(crate) async fn reload(&mut self) -> Result<(), Error> {
        in_time(self.manager("Reload", &())).await.map(drop)
    }

    /// Starts a program as a transient service, which is started again for as long as it fails.
    pub(crate) async fn run(
        &mut self,
        name: &str,
        program: &Utf8Path,
        arguments: &[&str],
    ) -> Result<(), Error> {
        let words = [program.as_str()].into_iter().chain(arguments.iter().copied());
        let words: Vec<_> = words.map(|word| word.replace('$', "$$")).collect();
        let properties = vec![
            ("ExecStart", Value::from(vec![(program.as_str(), words, false)])),
            ("Restart", Value::from("on-failure")),
            ("RestartUSec", Value::from(RETRY_MICROSECONDS)),
        ];
        let others = Vec::<(&str, Vec<(&str, Value<'_>)>)>::new();
        in_time(self.manager("StartTransientUnit", &(name, "fail", properties, others)))
            .await
            .map(drop)
    }

    pub(crate) async fn restart(&mut self, unit: &str) -> Result<Job, Error> {
        self.queue_afresh("RestartUnit", unit, THIS_UNIT_ALONE).await
    }

    pub(crate) async fn start(&mut self, unit: &str) -> Result<Job, Error> {
        self.queue_afresh("StartUnit", unit, "replace").await
    }

    async fn queue_afresh(&mut self, method: &str, unit: &str, mode: &str) -> Result<Job, Error> {
        in_time(async {
            // Past its start limit, a unit refuses to start until it is reset. A new one has no
            // state.
            let _ = self.manager("ResetFailedUnit", &(unit,)).await;
            self.manager(method, &(unit, mode)).await?.body().map(Job)
        })
        .await
    }

    /// Stops a unit and forgets any failure of it. A unit that systemd does not know counts as
    /// stopped.
    pub(crate) async fn stop(&mut self, unit: &str) -> Result<(), Error> {
        self.stop_within(unit, JOB_TIMEOUT).await
    }

    /// Like [`Self::stop`], for a unit whose timeouts the user has set.
    pub(crate) async fn stop_within(
        &mut self,
        unit: &str,
        patience: Duration,
    ) -> Result<(), Error> {
        if self.holds(unit).await {
            let job = in_time(async {
                self.manager("StopUnit", &(unit, THIS_UNIT_ALONE)).await?.body().map(Job)
            })
            .await;
            match job {
                Ok(job) => drop(self.outcome_within(&job, patience).await?),
                Err(error) if self.service(unit).await?.main_pid != 0 => return Err(error),
                Err(_) => {}
            }
            let _ = in_time(self.manager("ResetFailedUnit", &(unit,))).await;
        }
        Ok(())
    }

    /// Like [`Self::failure_of`], with a deadline. It is for our own units, whose timeouts are
    /// shorter than that deadline.
    pub(crate) async fn outcome_of(&mut self, job: &Job) -> Result<Option<String>, Error> {
        self.outcome_within(job, JOB_TIMEOUT).await
    }

    /// Like [`Self::outcome_of`], for a unit whose timeouts the user has set.
    pub(crate) async fn outcome_within(
        &mut self,
        job: &Job,
        patience: Duration,
    ) -> Result<Option<String>, Error> {
        let outcome = tokio::time::timeout(patience, self.failure_of(job)).await;
        outcome.unwrap_or(Ok(Some("timeout".to_owned()))).map_err(Error::Systemd)
    }

    /// Waits for a job, with no deadline, and gives systemd's word for the result if it failed.
    pub(crate) async fn failure_of(&mut self, job: &Job) -> io::Result<Option<String>> {
        loop {
            let signal = self.0.receive().await?;
            if signal.is("JobRemoved") {
                let (_, path, _, result): (u32, OwnedObjectPath, String, String) = signal.body()?;
                if path == job.0 {
                    return Ok(if result == "done" { None } else { Some(result) });
                }
            }
        }
    }

    async fn load(&mut self, unit: &str) -> io::Result<OwnedObjectPath> {
        self.manager("LoadUnit", &(unit,)).await?.body()
    }

    async fn manager(
        &mut self,
        method: &str,
        arguments: &(impl Serialize + Type),
    ) -> io::Result<wire::Message> {
        self.0.call(MANAGER_PATH, MANAGER, method, arguments).await
    }

    async fn property<T>(&mut self, path: &str, interface: &str, name: &str) -> io::Result<T>
    where
        T: TryFrom<OwnedValue, Error = zvariant::Error>,
    {
        let answer =
            self.0.call(path, "org.freedesktop.DBus.Properties", "Get", &(interface, name)).await?;
        answer.body::<OwnedValue>()?.try_into().map_err(io::Error::other)
    }
}
