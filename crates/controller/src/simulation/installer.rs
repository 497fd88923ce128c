//! Runs the installer pods, whose jobs and downloads end when a history says so.

use std::time::Instant;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use shimwright_api::{Assignment, NodeInstallationStatus, Proof, Proven, Reason, State, labels};
use shimwright_node_state::installer::{
    Command, Done, Download, Event, Job, Outcome, Restart, Served,
};

use super::installer_pod::{InstallerPod, Luck, assignments};
use super::machine::failure;
use super::specs::{Release, resolve};
use super::world::World;

impl World {
    /// Starts or stops a node's installer pod as the DaemonSet would, and lets its watch catch up.
    fn watch_assignments(&mut self, name: &'static str) {
        let machine = self.machines.get_mut(name).unwrap();
        let is_wanted =
            self.server.nodes.get(name).unwrap().labels().contains_key(labels::INSTALLER);
        let object = if is_wanted { self.server.installations.get(name) } else { None };
        match (&mut machine.installer, object) {
            (Some(pod), Some(object)) if pod.uid == object.uid() => {
                if pod.generation != object.metadata.generation {
                    pod.generation = object.metadata.generation;
                    pod.events.push(Event::Assignments(assignments(object)));
                }
            }
            (Some(pod), _) if pod.job.is_some() => pod.events.push(Event::Stop),
            _ => {
                machine.installer =
                    object.map(|object| InstallerPod::new(object, &machine.boot_id()))
            }
        }
    }

    /// Lets a node's installer do one thing, and says whether it had anything to do.
    pub(super) fn step_installer(&mut self, name: &'static str, luck: Luck) -> bool {
        if self.machines.get(name).is_none_or(|machine| machine.is_down) {
            return false;
        }
        if !luck.lags {
            self.watch_assignments(name);
        }
        let now = self.instant();
        let Some(mut pod) = self.machines.get_mut(name).unwrap().installer.take() else {
            return false;
        };
        let mut events = std::mem::take(&mut pod.events);
        if let Some(job) = pod.job.take() {
            let Some(outcome) = self.run_job(name, &pod, job, luck) else { return true };
            events.push(Event::Finished(outcome));
        } else if !luck.crawls
            && let Some((id, download)) = pod.downloads.pop_first()
        {
            let result = match download {
                Download::Assigned(..) if luck.fails => Err(failure(Reason::DownloadFailed)),
                Download::Assigned(_, payload) => Ok(resolve(&payload, name)),
                Download::Recorded(_) => Ok(Vec::new()),
            };
            events.push(Event::Downloaded(id, result));
        } else if pod.installer.next_due().is_some_and(|due| due <= now) {
            events.push(Event::Tick);
        }
        let has_acted = !events.is_empty();
        for event in events {
            self.handle(&mut pod, event, now);
        }
        let has_begun = pod.is_disruptive();
        self.machines.get_mut(name).unwrap().installer = Some(pod);
        if has_begun {
            self.check_start(name);
        }
        has_acted
    }

    fn handle(&mut self, pod: &mut InstallerPod, event: Event, now: Instant) {
        for command in pod.installer.handle(event, now) {
            match command {
                Command::Run(job) => assert!(pod.job.replace(job).is_none(), "two jobs at once"),
                Command::Download(id, download) => drop(pod.downloads.insert(id, download)),
                Command::Cancel(id) => {
                    if let Some(Download::Assigned(..)) = pod.downloads.remove(&id) {
                        self.count("a download was cancelled");
                    }
                }
                Command::Discard(_) => {}
            }
        }
    }

    /// Runs a job to its end. Gives `None` if the job takes the node down.
    fn run_job(
        &mut self,
        name: &'static str,
        pod: &InstallerPod,
        job: Job,
        luck: Luck,
    ) -> Option<Outcome> {
        let machine = self.machines.get_mut(name).unwrap();
        Some(match job {
            Job::Report(status) => self.report(name, pod, status, luck),
            Job::CheckRequirements(_) => Outcome::Checked(Ok(())),
            Job::CheckPods(assignment) => Outcome::Checked(machine.check_pods(&assignment)),
            Job::Fetch(assignment) => Outcome::Fetched(Ok(assignment.payload.pins())),
            Job::Repair(_, Restart::Forbidden) if luck.fails => {
                Outcome::Repaired(Err(failure(Reason::NodeError)))
            }
            Job::Repair(runtime, restart) => {
                Outcome::Repaired(machine.repair(&runtime, restart).map(served))
            }
            Job::Verify(runtime, _) => Outcome::Verified(machine.verify(&runtime).map(served)),
            Job::Inspect(serving) => Outcome::Inspected(machine.inspect(&serving)),
            Job::Apply(batch) => {
                let is_fatal = |assignment: &&Assignment| {
                    assignment.state == State::Present
                        && Release::of(&assignment.payload) == Release::Fatal
                        && machine.check_pods(assignment).is_ok()
                };
                if !self.is_calm
                    && let Some(assignment) = batch.iter().find(is_fatal)
                {
                    self.kill(name, assignment);
                    return None;
                }
                let results = batch
                    .iter()
                    .map(|assignment| machine.apply(assignment).map(|()| Done::default()));
                let outcome = Outcome::Applied(results.collect());
                self.tell(|| format!("{name} now has {:?}", self.machines[name].record));
                outcome
            }
        })
    }

    /// Writes the status. With bad luck, the request or its answer is lost.
    fn report(
        &mut self,
        name: &str,
        pod: &InstallerPod,
        status: NodeInstallationStatus,
        luck: Luck,
    ) -> Outcome {
        let stored = self.server.installations.get(name).filter(|stored| stored.uid() == pod.uid);
        let Some(generation) = stored.map(|stored| stored.metadata.generation) else {
            return Outcome::NotReported;
        };
        if !luck.fails || self.rng.bool() {
            self.tell(|| format!("{name} reports {}", serde_json::json!(status.runtimes)));
            self.server.installations.edit(name, |stored| stored.status = Some(status));
        }
        if luck.fails { Outcome::NotReported } else { Outcome::Reported { generation } }
    }
}

fn served(proven: Option<Proven>) -> Option<Served> {
    let proven = proven?;
    let proof = Proof::new(proven.revision.clone(), Time(Timestamp::UNIX_EPOCH), Vec::new());
    Some(Served { proven, proof })
}
