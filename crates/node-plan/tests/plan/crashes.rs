//! Whatever goes wrong at whichever step, the node ends as it was or as it is meant to be.

use futures::FutureExt;
use serde_json::{Value, json};
use shimwright_node_plan::Change;
use shimwright_node_plan::record::{Journal, format};
use shimwright_node_plan::sequence::{self, Failure};

use crate::daemon_settings::{with_cdi, with_mirror};
use crate::default_handler::{as_default, as_default_snapshotter, withdrawal};
use crate::fake_node::{
    FakeExecutor, FakeNode, Fault, State, and, block_on, install, remove, with_handler,
    with_snapshotter,
};
use crate::host_files::{RULES, host_file, node_with_rules};
use crate::modules::stage_modules;
use crate::node_modules::{load_and_block, node_with_modules};
use crate::services::with_services;
use crate::sysctls::{node_with_sysctls, port_range};

/// One change, with the node before it and after it.
struct Case {
    node: FakeNode,
    journal: Journal,
    new: State,
    operations: usize,
}

impl Case {
    fn new(mut node: FakeNode, change: &Change) -> Self {
        let journal = Journal { steps: node.plan(change).unwrap().steps };
        let mut executor = FakeExecutor::new(node.state.clone());
        block_on(sequence::switch(&journal, Some(&node.daemon.engine), &mut executor)).unwrap();
        assert_ne!(executor.state, node.state);
        Self { node, journal, operations: executor.log.len(), new: executor.state }
    }

    /// `None` is the result of an installer that has died.
    fn run(
        &self,
        faults: &[(usize, Fault)],
    ) -> (Option<Result<(), Failure<String>>>, FakeExecutor) {
        let mut executor = FakeExecutor::new(self.node.state.clone());
        executor.faults.extend(faults.iter().copied());
        let switch = sequence::switch(&self.journal, Some(&self.node.daemon.engine), &mut executor);
        (switch.now_or_never(), executor)
    }

    /// What the guard or the next installer does, with the journal as it reads from its file.
    fn recover(&self, executor: &mut FakeExecutor) {
        executor.faults.clear();
        if executor.has_journal {
            let stored =
                format::parse(&format::text("journal".into(), &self.journal).unwrap()).unwrap();
            block_on(sequence::undo(&stored, executor)).unwrap();
        }
        assert!(!executor.has_journal);
    }

    fn assert_old(&self, executor: &FakeExecutor) {
        assert_eq!(executor.state, self.node.state, "after {:#?}", executor.log);
    }

    fn survives_a_failure(&self) {
        for number in 0..self.operations {
            for fault in [Fault::FailsBefore, Fault::FailsAfter] {
                let (result, executor) = self.run(&[(number, fault)]);
                assert_eq!(result, Some(Err(Failure::Undone(executor.log[number].clone()))));
                assert!(!executor.has_journal);
                self.assert_old(&executor);
            }
        }
    }

    fn survives_a_crash(&self) {
        for number in 0..self.operations {
            let (result, mut executor) = self.run(&[(number, Fault::Crash)]);
            assert_eq!(result, None);
            self.recover(&mut executor);
            self.assert_old(&executor);
        }
    }

    fn survives_a_crash_in_the_undo(&self) {
        let undo = sequence::back(&self.journal).len() + 1;
        for failure in 0..self.operations - 1 {
            for crash in failure + 1..=failure + undo {
                let (_, mut executor) =
                    self.run(&[(failure, Fault::FailsAfter), (crash, Fault::Crash)]);
                self.recover(&mut executor);
                self.assert_old(&executor);
            }
        }
    }

    fn is_cancelled_only_before_its_proof(&self) {
        let proof = self.run(&[]).1.log.iter().position(|operation| operation == "Prove").unwrap();
        for number in 0..self.operations {
            let (result, executor) = self.run(&[(number, Fault::Cancel)]);
            assert!(!executor.has_journal);
            if number <= proof {
                assert_eq!(result, Some(Err(Failure::Undone("cancelled".to_owned()))));
                self.assert_old(&executor);
            } else {
                assert_eq!(result, Some(Ok(())));
                assert_eq!(executor.state, self.new);
            }
        }
    }
}

fn after(mut node: FakeNode, earlier: &Change, change: &Change) -> Case {
    node.apply(earlier);
    Case::new(node, change)
}

fn containerd() -> FakeNode {
    FakeNode::containerd([1, 7, 27])
}

/// Runs each way of going wrong on each change.
macro_rules! cases {
    ($($name:ident: $case:expr,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn is_undone_after_a_failure_of_any_step() {
                $case.survives_a_failure();
            }

            #[test]
            fn is_undone_after_a_crash_at_any_step() {
                $case.survives_a_crash();
            }

            #[test]
            fn is_undone_after_a_crash_at_any_step_of_its_undo() {
                $case.survives_a_crash_in_the_undo();
            }

            #[test]
            fn is_undone_if_cancelled_before_its_proof_and_finished_if_later() {
                $case.is_cancelled_only_before_its_proof();
            }
        }
    )*};
}

cases! {
    an_install: Case::new(containerd(), &install("a", with_handler("a", "1"))),
    an_install_under_crio: Case::new(FakeNode::crio([1, 33, 0]), &install("a", with_handler("a", "1"))),
    a_new_binary: after(containerd(), &install("a", with_handler("a", "1")), &install("a", with_handler("a", "2"))),
    a_new_handler: after(containerd(), &install("a", with_handler("a", "1")), &install("a", with_handler("b", "2"))),
    a_removal: after(containerd(), &install("a", with_handler("a", "1")), &remove("a")),
    a_setting: Case::new(containerd(), &install("a", with_cdi(true))),
    a_mirror: Case::new(containerd(), &install("a", with_mirror("https://one"))),
    a_default_handler: Case::new(containerd(), &install("a", as_default("a"))),
    the_removal_of_a_default_handler: after(containerd(), &install("a", as_default("a")), &remove("a")),
    the_giving_back_of_a_default_handler: giving_back(as_default("a")),
    a_removal_after_the_giving_back: after_giving_back(as_default("a"), &remove("a")),
    the_return_of_a_default_handler: after_giving_back(as_default("a"), &install("a", as_default("a"))),
    a_default_snapshotter: Case::new(containerd(), &install("a", as_default_snapshotter())),
    the_removal_of_a_default_snapshotter: after(containerd(), &install("a", as_default_snapshotter()), &remove("a")),
    the_giving_back_of_a_default_snapshotter: giving_back(as_default_snapshotter()),
    a_snapshotters_removal_after_the_giving_back: after_giving_back(as_default_snapshotter(), &remove("a")),
    the_return_of_a_default_snapshotter: after_giving_back(as_default_snapshotter(), &install("a", as_default_snapshotter())),
    a_new_snapshotter: Case::new(containerd(), &install("a", with_snapshotter("a", "1"))),
    a_changed_snapshotter: after(containerd(), &install("a", with_snapshotter("a", "1")), &install("a", with_snapshotter("a", "2"))),
    the_removal_of_a_snapshotter: after(containerd(), &install("a", with_snapshotter("a", "1")), &remove("a")),
    a_changed_snapshotter_among_services: after(containerd(), &install("a", and(with_services("1"), with_snapshotter("a", "1"))), &install("a", and(with_services("2"), with_snapshotter("a", "2")))),
    new_services: Case::new(containerd(), &install("a", with_services("1"))),
    changed_services: after(containerd(), &install("a", with_services("1")), &install("a", with_services("2"))),
    the_removal_of_services: after(containerd(), &install("a", with_services("1")), &remove("a")),
    an_adoption: adoption(),
    a_new_module: new_module(),
    a_load_and_a_block: Case::new(node_with_modules(), &load_and_block("a")),
    the_removal_of_a_load_and_a_block: after(node_with_modules(), &load_and_block("a"), &remove("a")),
    a_host_file: Case::new(node_with_rules(), &host_file("a", RULES, "ours")),
    the_removal_of_a_host_file: after(node_with_rules(), &host_file("a", RULES, "ours"), &remove("a")),
    a_sysctl: Case::new(node_with_sysctls(), &port_range("a", "1024 65000")),
    the_removal_of_a_sysctl: after(node_with_sysctls(), &port_range("a", "1024 65000"), &remove("a")),
}

/// The first step of the removal of a runtime with these `fields`.
fn giving_back(fields: Value) -> Case {
    let mut node = containerd();
    node.apply(&install("a", fields));
    let first = withdrawal(&mut node, &remove("a")).unwrap();
    Case::new(node, &first)
}

fn after_giving_back(fields: Value, change: &Change) -> Case {
    let mut node = containerd();
    node.apply(&install("a", fields));
    let first = withdrawal(&mut node, &remove("a")).unwrap();
    after(node, &first, change)
}

fn adoption() -> Case {
    let mut node = containerd();
    node.write("/usr/bin/runc", "theirs");
    let links = json!({"links": [{"path": "/usr/bin/runc", "target": "program", "adopt": true}]});
    Case::new(node, &install("a", and(with_handler("a", "1"), links)))
}

fn new_module() -> Case {
    let mut node = containerd();
    let first = stage_modules(&mut node, "a", "1", &["onload"]);
    node.apply(&first);
    let second = stage_modules(&mut node, "a", "2", &["onload"]);
    Case::new(node, &second)
}

#[test]
fn an_undo_restarts_the_daemon_only_if_the_change_got_that_far() {
    let case = Case::new(containerd(), &install("a", with_handler("a", "1")));
    let restarts =
        |log: &[String]| log.iter().filter(|operation| operation.contains("the restart")).count();
    let restart =
        case.run(&[]).1.log.iter().position(|operation| operation.contains("the restart")).unwrap();
    assert_eq!(restarts(&case.run(&[(restart - 1, Fault::FailsAfter)]).1.log), 0);
    assert_eq!(restarts(&case.run(&[(restart, Fault::FailsBefore)]).1.log), 2);
}

#[test]
fn a_change_that_is_cancelled_before_it_begins_restarts_no_snapshotter() {
    let upgrade = install("a", with_snapshotter("a", "2"));
    let case = after(containerd(), &install("a", with_snapshotter("a", "1")), &upgrade);
    assert_eq!(case.run(&[(0, Fault::Cancel)]).1.log, Vec::<String>::new());
}

/// Fails the proof, and then the undo's operation that is described as `failing`.
fn failed_undo(case: &Case, failing: &str) -> FakeExecutor {
    let proof = case.run(&[]).1.log.iter().position(|operation| operation == "Prove").unwrap();
    let log = case.run(&[(proof, Fault::FailsBefore)]).1.log;
    let number = log.iter().position(|operation| operation == failing).unwrap();
    let (result, executor) = case.run(&[(proof, Fault::FailsBefore), (number, Fault::FailsBefore)]);
    assert_eq!(
        result,
        Some(Err(Failure::NotUndone { why: "Prove".to_owned(), cause: failing.to_owned() }))
    );
    executor
}

#[test]
fn a_file_that_cannot_be_put_back_keeps_the_journal_and_the_daemon_is_still_put_back() {
    let case = Case::new(containerd(), &install("a", with_handler("a", "1")));
    let mut executor = failed_undo(&case, "revert /opt/shimwright/a/current");
    assert!(executor.has_journal);
    assert_eq!(executor.state.loaded_config, case.node.state.loaded_config);
    case.recover(&mut executor);
    case.assert_old(&executor);
}

#[test]
fn a_daemon_that_does_not_come_back_keeps_the_journal() {
    let case = Case::new(containerd(), &install("a", with_handler("a", "1")));
    assert!(failed_undo(&case, "revert the restart of containerd.service").has_journal);
}

#[test]
fn a_module_that_does_not_come_back_is_reported_and_holds_up_no_later_change() {
    assert!(!failed_undo(&new_module(), "revert the modules of a").has_journal);
}
