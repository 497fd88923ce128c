//! A runtime's history, through edits and their outcomes.

use kube::runtime::watcher::Event;
use serde_json::{Value, json};

use super::*;

/// One runtime, whose history's writes are taken at once.
struct Bench {
    runtime: RawRuntime,
    objects: Cache<SpecObject>,
    /// The data of each ControllerRevision that was created.
    stored: Vec<Value>,
}

fn revision(release: u8) -> Revision {
    format!("{release:016x}").parse().unwrap()
}

impl Bench {
    fn new() -> Self {
        let metadata = json!({"name": "vm", "uid": "0123456789", "generation": 0});
        let runtime = serde_json::from_value(json!({"metadata": metadata, "status": {}})).unwrap();
        Self { runtime, objects: Cache::default(), stored: Vec::new() }
    }

    fn status(&mut self) -> &mut NodeRuntimeStatus {
        self.runtime.status.as_mut().unwrap()
    }

    /// Edits the spec, which then has the revision of `release`.
    fn edit(&mut self, release: u8, spec: Value) {
        let generation = self.runtime.metadata.generation.map(|generation| generation + 1);
        self.runtime.metadata.generation = generation;
        let status = self.status();
        status.observed_generation = generation;
        status.revision = Some(revision(release));
        status.version = spec["version"].as_str().map(|version| version.parse().unwrap());
        status.conditions.clear();
        self.runtime.spec = spec;
        self.settle();
    }

    fn apply(&mut self, release: u8) {
        self.edit(release, json!({"version": format!("v{release}")}));
    }

    fn prove(&mut self) {
        let status = self.status();
        status.proven_revision = status.revision.clone();
        self.settle();
    }

    fn fail(&mut self) {
        let stalled = json!([{
            "type": "Stalled", "status": "True", "reason": "FailedToInstall", "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }]);
        self.status().conditions = serde_json::from_value(stalled).unwrap();
        self.settle();
    }

    /// Runs three passes: they store a spec, list it, and delete what it replaces.
    fn settle(&mut self) {
        for _ in 0..3 {
            let history = SpecHistory::of(&self.runtime, &self.objects);
            let writes = history.writes();
            let entries =
                history.entries(self.runtime.status.as_ref().unwrap(), Timestamp::UNIX_EPOCH);
            self.status().history = entries;
            for write in writes {
                self.objects.observe(match write {
                    Write::StoreSpec(ControllerRevision { metadata, data, .. }) => {
                        self.stored.push(data.unwrap().0);
                        Event::Apply(SpecObject { metadata })
                    }
                    Write::DropSpec(object) => Event::Delete(object),
                    other => panic!("{}", other.describe()),
                });
            }
        }
        assert!(SpecHistory::of(&self.runtime, &self.objects).writes().is_empty());
        assert_eq!(
            self.objects.values().count(),
            self.runtime.status.as_ref().unwrap().history.len()
        );
    }

    fn lines(&mut self) -> Vec<String> {
        let line = |entry: &HistoryEntry| {
            format!("{} {} {}", entry.number, entry.version.as_ref().unwrap(), entry.outcome)
        };
        self.status().history.iter().map(line).collect()
    }
}

#[test]
fn each_revision_is_listed_once_with_what_came_of_it() {
    let mut bench = Bench::new();
    for release in [1, 2] {
        bench.apply(release);
        bench.prove();
    }
    bench.apply(3);
    bench.fail();
    bench.apply(4);
    bench.apply(1);
    assert_eq!(bench.lines(), ["2 v2 Proven", "3 v3 Failed", "4 v4 Unfinished", "5 v1 Proven"]);
}

#[test]
fn an_edit_that_keeps_the_revision_replaces_its_spec_and_a_pause_stores_nothing() {
    let mut bench = Bench::new();
    bench.apply(1);
    bench.edit(1, json!({"version": "v1", "rollout": {"paused": true}}));
    bench.edit(1, json!({"version": "1.0"}));
    assert_eq!(bench.lines(), ["1 1.0 Unfinished"]);
    assert_eq!(bench.stored, ["v1", "1.0"].map(|version| json!({"spec": {"version": version}})));
}

#[test]
fn the_last_proven_revision_outlasts_any_number_of_failures() {
    let mut bench = Bench::new();
    bench.apply(1);
    bench.prove();
    for release in 2..=20 {
        bench.apply(release);
        bench.fail();
    }
    let lines = bench.lines();
    assert_eq!(lines.len(), MAX_HISTORY);
    assert_eq!(lines[..2], ["1 v1 Proven", "12 v12 Failed"]);
}

#[test]
fn a_leader_with_an_old_copy_of_the_runtime_deletes_no_later_spec() {
    let mut bench = Bench::new();
    bench.apply(1);
    let stale = bench.runtime.clone();
    bench.apply(2);
    assert!(SpecHistory::of(&stale, &bench.objects).writes().is_empty());
}

#[test]
fn a_spec_is_not_stored_under_the_revision_of_the_one_before() {
    let mut bench = Bench::new();
    bench.apply(1);
    bench.runtime.metadata.generation = Some(2);
    bench.runtime.spec = json!({"version": "v2"});
    assert!(SpecHistory::of(&bench.runtime, &bench.objects).writes().is_empty());
}
