use std::cell::RefCell;
use std::collections::BTreeMap;
use std::convert::Infallible;

use camino::{Utf8Path, Utf8PathBuf};
use futures::FutureExt;
use serde_json::{Value, json};
use shimwright_api::{Handler, Name, Payload};

use super::{
    FoundOciRuntime, OwnFailure, PodStart, Predecessor, Runner, Succession, Trial, TrialVerdict,
    Tried, is_needed,
};
use crate::change::Change;
use crate::node_plan::NodePlan;
use crate::proof::Exec;
use crate::record::{NodeModuleChange, Record, Step, Swap, SysctlChange};

/// A node on which everything works, but for what a test lists.
#[derive(Default)]
struct FakeRunner {
    /// What fails, as the log words it. Each entry fails once.
    failing: RefCell<Vec<&'static str>>,
    /// Whether a start that fails has run out of time.
    is_slow: bool,
    /// What a second look at the node finds.
    later: Vec<Succession>,
    log: RefCell<Vec<String>>,
}

impl FakeRunner {
    fn failing(actions: &[&'static str]) -> Self {
        Self { failing: RefCell::new(actions.to_vec()), ..Self::default() }
    }

    fn act(&self, action: String) -> Result<(), String> {
        self.log.borrow_mut().push(action.clone());
        let mut failing = self.failing.borrow_mut();
        let Some(index) = failing.iter().position(|entry| *entry == action) else { return Ok(()) };
        failing.remove(index);
        Err(action)
    }

    /// A trial that may refuse a runtime, on a node that gets no new pods.
    fn trial(&self) -> Trial<'_, Self> {
        Trial { runner: self, own_failure: OwnFailure::Refuse, takes_new_pods: false }
    }

    fn log(&self) -> String {
        self.log.borrow().join(", ")
    }
}

fn worded(exec: Exec) -> &'static str {
    if exec == Exec::Try { "" } else { " with no exec" }
}

impl Runner for FakeRunner {
    type Error = Infallible;
    type Failure = String;
    type Pod = ();

    async fn successions(&self) -> Result<Vec<Succession>, Infallible> {
        Ok(self.later.clone())
    }

    async fn run(&self, runtime: &FoundOciRuntime, exec: Exec) -> Tried<String, Infallible> {
        Ok(self.act(format!("run {}{}", runtime.program, worded(exec))))
    }

    async fn start_pod(
        &self,
        runtime: &FoundOciRuntime,
    ) -> Result<PodStart<(), String>, Infallible> {
        Ok(match self.act(format!("start {}", runtime.program)) {
            Ok(()) => PodStart::Started(()),
            Err(failure) if self.is_slow => PodStart::TooSlow(failure),
            Err(failure) => PodStart::Refused(failure),
        })
    }

    async fn take_over(
        &self,
        _pod: (),
        old: &FoundOciRuntime,
        new: &FoundOciRuntime,
        exec: Exec,
    ) -> Tried<String, Infallible> {
        Ok(self.act(format!("{} to {}{}", old.program, new.program, worded(exec))))
    }

    fn note_broken(&self, _failure: &String) {
        self.log.borrow_mut().push("broken".to_owned());
    }
}

fn runtime(program: &str) -> FoundOciRuntime {
    let path = Utf8PathBuf::from(program);
    FoundOciRuntime {
        program: path.clone(),
        file: path,
        flags: Vec::new(),
        create_flags: Vec::new(),
    }
}

fn predecessor(program: &str, pods: &[&str]) -> Predecessor {
    let users = pods.iter().map(|&pod| (format!("id of {pod}"), pod.to_owned()));
    Predecessor { runtime: runtime(program), users: users.collect() }
}

/// The class `crun`, with these further `fields`. It names an OCI runtime unless they say otherwise.
fn class(mut fields: Value) -> Handler {
    fields["name"] = json!("crun");
    if fields["binary"].is_null() {
        fields["binary"] = json!({"ociRuntime": {"path": "crun"}});
    }
    serde_json::from_value(fields).unwrap()
}

/// The runtime `new` takes over a plain class.
fn succession(predecessors: Vec<Predecessor>) -> Succession {
    Succession { classes: vec![class(json!({}))], successor: runtime("new"), predecessors }
}

/// The runtime `new` takes the place of `old`, which runs these `pods`.
fn upgrade(pods: &[&str]) -> Succession {
    succession(vec![predecessor("old", pods)])
}

fn verdict(trial: Trial<'_, FakeRunner>, succession: Succession) -> String {
    match trial.run(vec![succession]).now_or_never().unwrap().unwrap() {
        TrialVerdict::Go => "go".to_owned(),
        TrialVerdict::Wait(wait) => {
            let pods = Vec::from_iter(wait.users.into_values()).join(", ");
            format!("wait for [{pods}]: {}", wait.why)
        }
        TrialVerdict::Refuse { program, failure } => format!("refuse {program}: {failure}"),
    }
}

#[test]
fn a_runtime_that_takes_over_its_predecessors_pod_goes_ahead() {
    let runner = FakeRunner::default();
    assert_eq!(verdict(runner.trial(), upgrade(&["a"])), "go");
    assert_eq!(runner.log(), "run new, start old, old to new");
}

#[test]
fn a_runtime_that_fails_where_its_predecessor_works_is_refused() {
    let runner = FakeRunner::failing(&["run new"]);
    assert_eq!(verdict(runner.trial(), upgrade(&["a"])), "refuse new: run new");
}

#[test]
fn a_failure_that_only_the_proof_can_judge_waits_for_any_running_pods() {
    let both_fail = || FakeRunner::failing(&["run new", "run old"]);
    assert_eq!(verdict(both_fail().trial(), upgrade(&["a"])), "wait for [a]: run new");
    assert_eq!(verdict(both_fail().trial(), upgrade(&[])), "go");

    let runner = FakeRunner::failing(&["run new"]);
    let lenient = Trial { own_failure: OwnFailure::LeaveToProof, ..runner.trial() };
    assert_eq!(verdict(lenient, upgrade(&["a"])), "wait for [a]: run new");
}

#[test]
fn a_new_class_is_tried_only_if_its_failure_would_refuse_it() {
    let runner = FakeRunner::failing(&["run new"]);
    let lenient = Trial { own_failure: OwnFailure::LeaveToProof, ..runner.trial() };
    assert_eq!(verdict(lenient, succession(Vec::new())), "go");
    let no_exec = Succession { successor: runtime("krun"), ..succession(Vec::new()) };
    assert_eq!(verdict(runner.trial(), no_exec), "go");
    assert_eq!(runner.log(), "");
    assert_eq!(verdict(runner.trial(), succession(Vec::new())), "refuse new: run new");
}

#[test]
fn a_class_with_its_own_test_needs_an_exec_only_if_its_pods_have_one() {
    let own_test =
        Succession { classes: vec![class(json!({"probe": {"image": "test"}}))], ..upgrade(&[]) };
    let loses_exec = FakeRunner::failing(&["run new"]);
    assert_eq!(verdict(loses_exec.trial(), own_test.clone()), "refuse new: run new");
    let never_had_exec = FakeRunner::failing(&["run old", "run new"]);
    assert_eq!(verdict(never_had_exec.trial(), own_test), "go");
    assert_eq!(never_had_exec.log(), "run old, run new with no exec");
}

#[test]
fn only_the_pods_of_a_revision_that_cannot_be_taken_over_are_waited_for() {
    let runner = FakeRunner::failing(&["older to new"]);
    let revisions = vec![
        predecessor("old", &["a", "b"]),
        predecessor("older", &["b"]),
        predecessor("unused", &[]),
        predecessor("new", &["a"]),
    ];
    assert_eq!(verdict(runner.trial(), succession(revisions)), "wait for [b]: older to new");
    assert_eq!(runner.log(), "run new, start old, old to new, start older, older to new");
}

#[test]
fn new_pods_are_kept_off_unless_both_directions_work() {
    for direction in ["old to new", "new to old with no exec"] {
        let runner = FakeRunner::failing(&[direction]);
        assert_eq!(verdict(runner.trial(), upgrade(&[])), "go");
        let open = Trial { takes_new_pods: true, ..runner.trial() };
        assert_eq!(verdict(open, upgrade(&[])), format!("wait for []: {direction}"));
    }
}

#[test]
fn a_pod_that_is_refused_beside_the_other_directions_is_started_again_after_that() {
    let runner = FakeRunner::failing(&["start old", "old to new"]);
    let open = Trial { takes_new_pods: true, ..runner.trial() };
    assert_eq!(verdict(open, upgrade(&[])), "wait for []: old to new");
    assert_eq!(
        runner.log(),
        "run new, start old, start new, new to old with no exec, start old, old to new"
    );
}

#[test]
fn the_pods_of_a_predecessor_are_waited_for_unless_it_refuses_twice() {
    let once = FakeRunner::failing(&["start old", "old to new"]);
    assert_eq!(verdict(once.trial(), upgrade(&["a"])), "wait for [a]: old to new");
    let slow = FakeRunner { is_slow: true, ..FakeRunner::failing(&["start old"]) };
    assert_eq!(verdict(slow.trial(), upgrade(&["a"])), "wait for [a]: start old");
    let twice = FakeRunner::failing(&["start old", "start old", "old to new"]);
    assert_eq!(verdict(twice.trial(), upgrade(&["a"])), "go");
    assert_eq!(twice.log(), "run new, start old, start old, broken");
}

#[test]
fn a_first_pod_that_starts_during_the_trial_gets_one_more_round() {
    let later = vec![upgrade(&["late"])];
    let runner = FakeRunner { later: later.clone(), ..FakeRunner::failing(&["old to new"]) };
    assert_eq!(verdict(runner.trial(), upgrade(&[])), "wait for [late]: old to new");
    let runner = FakeRunner { later, ..FakeRunner::default() };
    assert_eq!(verdict(runner.trial(), upgrade(&[])), "go");
    assert_eq!(runner.log(), "run new, run new, start old, old to new");
}

#[test]
fn a_wait_that_keeps_new_pods_off_names_one_that_started_during_the_trial() {
    let failing = FakeRunner::failing(&["old to new", "old to new"]);
    let runner = FakeRunner { later: vec![upgrade(&["late"])], ..failing };
    let open = Trial { takes_new_pods: true, ..runner.trial() };
    assert_eq!(verdict(open, upgrade(&[])), "wait for [late]: old to new");
}

#[test]
fn a_succession_is_exempt_only_if_it_has_classes_and_all_ask_for_that() {
    let is_exempt = |classes: Vec<Handler>| Succession { classes, ..upgrade(&[]) }.is_exempt(true);
    let listed = class(json!({"verify": "Handler"}));
    assert!(is_exempt(vec![listed.clone()]));
    assert!(!is_exempt(vec![listed, class(json!({}))]));
    assert!(!is_exempt(Vec::new()));
}

#[test]
fn only_crun_wasm_is_called_by_its_files_own_name() {
    let link_to_crun = |name: &str| FoundOciRuntime { file: "crun".into(), ..runtime(name) };
    assert_eq!(link_to_crun("crun-wasm").program_for_trial().as_str(), "crun");
    assert_eq!(link_to_crun("krun").program_for_trial().as_str(), "krun");
}

fn link(path: &str) -> Swap {
    Swap::Link { path: path.into(), before: None, after: Some("target".into()) }
}

#[test]
fn neither_a_repair_nor_a_change_that_moves_no_link_has_a_trial() {
    let name: Name = "a".parse().unwrap();
    let payload: Payload = serde_json::from_value(json!({})).unwrap();
    let install = Change::Install(name.clone(), payload.clone());
    let installed = Record { runtimes: BTreeMap::from([(name, payload)]), ..Record::default() };
    let plan = NodePlan { links: vec![link("/opt/a/current")], ..NodePlan::default() };
    assert!(is_needed(&Record::default(), &[&install], &plan));
    assert!(!is_needed(&installed, &[&install], &plan));
    assert!(!is_needed(&Record::default(), &[&install], &NodePlan::default()));
}

/// Whether the failure of a class with these `fields` is left to the proof. Of the links, only
/// `/usr/bin/runc` leads to the successor.
fn is_left_to_proof(fields: Value, steps: &[Step], links: &[Swap]) -> bool {
    let plan = NodePlan { steps: steps.to_vec(), links: links.to_vec(), ..NodePlan::default() };
    let successions = [Succession { classes: vec![class(fields)], ..upgrade(&[]) }];
    let resolved = |path: &Utf8Path| {
        Some(Utf8PathBuf::from(if path.as_str() == "/usr/bin/runc" { "new" } else { "helper" }))
    };
    OwnFailure::of(&Record::default(), &plan, &successions, resolved) == OwnFailure::LeaveToProof
}

#[test]
fn a_runtime_that_may_need_another_link_other_options_or_its_shims_environment_is_not_refused() {
    assert!(!is_left_to_proof(json!({}), &[], &[link("/opt/a/current"), link("/usr/bin/runc")]));
    assert!(is_left_to_proof(json!({}), &[], &[link("/usr/bin/helper")]));
    assert!(is_left_to_proof(json!({"containerd": {"options": {"NoPivotRoot": true}}}), &[], &[]));
    assert!(!is_left_to_proof(json!({"env": {"A": "1"}}), &[], &[]));
    let shim = json!({"env": {"A": "1"}, "binary": {"shim": {"path": "shim"}}});
    assert!(is_left_to_proof(shim, &[], &[]));
}

#[test]
fn a_module_excuses_any_class_and_a_sysctl_all_but_a_default_one() {
    let modules = [Step::NodeModules(NodeModuleChange::default())];
    assert!(is_left_to_proof(json!({"default": true}), &modules, &[]));
    let sysctl = [Step::Sysctl(SysctlChange {
        name: "user.max_user_namespaces".to_owned(),
        before: None,
        after: "1".to_owned(),
        is_put_back: false,
        yields_to_edits: false,
    })];
    assert!(is_left_to_proof(json!({}), &sysctl, &[]));
    assert!(!is_left_to_proof(json!({"default": true}), &sysctl, &[]));
}
