//! A node and an API server that answer the installer at once.

use super::*;

pub(super) struct Bench {
    pub(super) installer: Installer,
    pub(super) now: Instant,
    pub(super) seen: Assignments,
    /// The generation of the spec on the API server.
    pub(super) generation: i64,
    pub(super) status: Option<NodeInstallationStatus>,
    pub(super) record: BTreeMap<Name, Proven>,
    /// The runtimes whose assigned downloads never end, and those downloads.
    pub(super) crawling: Vec<&'static str>,
    pub(super) downloads: Vec<DownloadId>,
    /// What the next inspection finds, for every runtime.
    pub(super) drift: Option<&'static str>,
    pub(super) needs_restart: bool,
    pub(super) has_pods: bool,
    /// The wait that a turn or a check for pods meets, before any other.
    pub(super) blocker: Option<Failure>,
    /// What an inspection counts, for every runtime.
    pub(super) older_pods: Option<usize>,
    pub(super) apply_fails: Option<Reason>,
    pub(super) repair_fails: Option<Reason>,
    pub(super) verify_fails: Option<Reason>,
    /// The jobs that may change the node or start a sandbox.
    pub(super) log: Vec<String>,
    /// Every status that was written.
    pub(super) written: Vec<NodeInstallationStatus>,
}

impl Bench {
    pub(super) fn new() -> Self {
        Self {
            installer: Installer::new(
                Assignments::default(),
                StoredStatus::Whole(None),
                boot("first"),
            ),
            now: Instant::now(),
            seen: Assignments::default(),
            generation: 0,
            status: None,
            record: BTreeMap::new(),
            crawling: Vec::new(),
            downloads: Vec::new(),
            drift: None,
            needs_restart: false,
            has_pods: false,
            blocker: None,
            older_pods: None,
            apply_fails: None,
            repair_fails: None,
            verify_fails: None,
            log: Vec::new(),
            written: Vec::new(),
        }
    }

    /// A node that has release 1 of `a`.
    pub(super) fn installed() -> Self {
        let mut bench = Self::new();
        bench.assign([assignment("a", 1)]);
        assert_eq!(bench.jobs(), ["apply a"]);
        bench
    }

    pub(super) fn assign(&mut self, runtimes: impl Into<Vec<Assignment>>) {
        self.assign_json(&json!(NodeInstallationSpec::new(runtimes.into())));
    }

    pub(super) fn assign_json(&mut self, spec: &Value) {
        self.generation += 1;
        self.seen = Assignments::decode(Some(self.generation), spec);
        self.send(Event::Assignments(self.seen.clone()));
    }

    pub(super) fn restart_installer(&mut self, boot_id: &str) {
        let status = StoredStatus::decode(&json!(self.status));
        self.installer = Installer::new(self.seen.clone(), status, boot(boot_id));
        self.send(Event::Tick);
    }

    pub(super) fn drifts(&mut self) {
        self.drift = Some("the config was changed");
        self.send(Event::MayHaveDrifted);
    }

    pub(super) fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(due) = self.installer.next_due().filter(|due| *due <= end) {
            assert!(due > self.now, "it would spin");
            self.now = due;
            self.send(Event::Tick);
        }
        self.now = end;
    }

    pub(super) fn send(&mut self, event: Event) {
        let mut events = std::collections::VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            for command in self.installer.handle(event, self.now) {
                match command {
                    Command::Run(job) => events.push_back(Event::Finished(self.run(job))),
                    Command::Download(id, Download::Assigned(name, _))
                        if self.crawling.contains(&name.as_str()) =>
                    {
                        self.downloads.push(id);
                    }
                    Command::Download(id, _) => {
                        events.push_back(Event::Downloaded(id, Ok(Vec::new())));
                    }
                    Command::Cancel(id) => self.downloads.retain(|running| *running != id),
                    Command::Discard(_) => {}
                }
            }
        }
    }

    fn run(&mut self, job: Job) -> Outcome {
        // As on a real node, no two attempts print the same.
        let logs = Box::new(FailureLogs::new(stamp(self.log.len().try_into().unwrap())));
        let unless = |reason: Option<Reason>| match reason {
            Some(reason) => {
                Err(Failure { logs: Some(logs.clone()), ..Failure::new(reason, "because") })
            }
            None => Ok(()),
        };
        let pods = self.has_pods.then_some(Reason::PodsRunning);
        let blocked = self.blocker.clone().map_or(Ok(()), Err);
        match job {
            Job::Report(status) => {
                self.written.push(status.clone());
                self.status = Some(status);
                Outcome::Reported { generation: Some(self.generation) }
            }
            Job::CheckRequirements(_) => Outcome::Checked(Ok(())),
            Job::CheckPods(_) => Outcome::Checked(blocked.and(unless(pods))),
            Job::Fetch(_) => Outcome::Fetched(Ok(Vec::new())),
            Job::Apply(batch) => {
                let names = Vec::from_iter(batch.iter().map(|assignment| assignment.name.as_str()));
                self.log.push(format!("apply {}", names.join(" ")));
                let apply = |assignment: &Assignment| {
                    blocked.clone()?;
                    unless(pods.or(self.apply_fails))?;
                    self.record.insert(assignment.name.clone(), Proven::of(&assignment.payload));
                    Ok(Done {
                        left_out: None,
                        proof: Some(proof(&assignment.revision, ProofMethod::Pod)),
                    })
                };
                Outcome::Applied(batch.iter().map(apply).collect())
            }
            Job::Repair(name, restart) => {
                let verb = if restart == Restart::Allowed { "restart" } else { "repair" };
                self.log.push(format!("{verb} {name}"));
                let result = match restart {
                    Restart::Forbidden if self.needs_restart => unless(Some(Reason::Drifted)),
                    _ => unless(self.repair_fails),
                };
                self.needs_restart &= result.is_err();
                Outcome::Repaired(result.map(|()| self.served(&name, ProofMethod::Listing)))
            }
            Job::Verify(name, assigned) => {
                self.log.push(format!("verify {name}"));
                let installed = self.record.get(&name).map(|proven| proven.revision.clone());
                let method =
                    if installed == assigned { ProofMethod::Pod } else { ProofMethod::Container };
                Outcome::Verified(unless(self.verify_fails).map(|()| self.served(&name, method)))
            }
            Job::Inspect(serving) => {
                let how = self.drift.take();
                let older_pods = (serving.iter())
                    .filter_map(|served| Some((served.name.clone(), self.older_pods?)))
                    .collect();
                let drifted =
                    serving.into_iter().filter_map(|served| Some((served.name, how?.to_owned())));
                Outcome::Inspected(Findings {
                    drifted: drifted.collect(),
                    older_pods,
                    ..Findings::default()
                })
            }
        }
    }

    fn served(&self, name: &Name, method: ProofMethod) -> Option<Served> {
        let proven = self.record.get(name)?.clone();
        Some(Served { proof: proof(&proven.revision, method), proven })
    }

    pub(super) fn jobs(&mut self) -> Vec<String> {
        std::mem::take(&mut self.log)
    }

    pub(super) fn report(&self) -> &RuntimeReport {
        &self.status.as_ref().unwrap().runtimes[0]
    }

    pub(super) fn state(&self) -> (Phase, Option<Reason>) {
        (self.report().phase, self.report().reason)
    }

    pub(super) fn message(&self) -> &str {
        self.report().message.as_ref().unwrap().as_str()
    }

    pub(super) fn outlook(&self) -> &str {
        self.report().outlook.as_ref().unwrap().as_str()
    }

    pub(super) fn serves(&self, release: i64) -> bool {
        self.report().proven == Some(Proven::of(&assignment("a", release).payload))
    }
}
