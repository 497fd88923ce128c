use std::collections::BTreeMap;

use camino::Utf8PathBuf;
use futures::FutureExt;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use shimwright_api::{
    Handler, ModuleSet, Name, Payload, Probe, ProbeAnswer, ProbeOutcome, ProbeProgram, ProofCheck,
};

use super::memory_limit::LimitVerdict;
use super::pod::{PodAttempt, PodEnd, PodFailure, PodProof, SecondPod};
use super::side::LimitStatus;
use super::{
    Ability, Agenda, Depth, Exec, ProofSubject, Scope, WithoutPod, binary, kernel, pod,
    provable_runtimes, side,
};
use crate::change::Change;
use crate::facts::KernelModules;
use crate::files::MemoryFiles;
use crate::paths::LAUNCHERS;
use crate::record::{ProcessId, Record, StagedModules, Unproven};

const KERNEL: &str = "6.1.0";

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn parsed<T: DeserializeOwned>(fields: Value) -> T {
    serde_json::from_value(fields).unwrap()
}

/// A payload whose one class is `crun`, and has these further `fields`.
fn with_class(mut fields: Value) -> Payload {
    fields["name"] = json!("crun");
    fields["binary"] = json!({"ociRuntime": {"path": "crun"}});
    parsed(json!({"handlers": [fields]}))
}

/// A record that has `payload` as the runtime `a`.
fn record_of(payload: Payload) -> Record {
    Record { runtimes: BTreeMap::from([(name("a"), payload)]), ..Record::default() }
}

/// The class `handler`, of a runtime of the same name.
fn subject(handler: &Name) -> ProofSubject<'_> {
    ProofSubject {
        runtime: handler,
        handler: Some(handler),
        binary: None,
        depth: Depth::Pod,
        ability: Ability::Exec,
        probe: Probe::default(),
    }
}

#[test]
fn the_scope_says_whether_the_classes_and_the_default_handler_are_proven() {
    let record = record_of(with_class(json!({})));
    let runtime = name("a");
    for (scope, runtimes, probed_by) in [
        (Scope::Classes, 1, None),
        (Scope::DefaultHandler, 0, Some(&runtime)),
        (Scope::Node, 1, Some(&runtime)),
    ] {
        let agenda = Agenda::new(&record, &[&runtime], scope, true);
        assert_eq!(agenda.runtimes.len(), runtimes, "{scope:?}");
        assert_eq!(agenda.default_probed_by, probed_by, "{scope:?}");
        assert!(agenda.needs_daemon(), "{scope:?}");
    }
}

#[test]
fn a_removal_proves_only_the_default_handler() {
    let record = Record::default();
    let gone = name("gone");
    let agenda = Agenda::new(&record, &[&gone], Scope::Node, true);
    assert!(agenda.runtimes.is_empty());
    assert_eq!(agenda.default_probed_by, Some(&gone));
}

#[test]
fn a_machine_with_no_daemon_still_has_its_modules_proven() {
    let record = record_of(parsed(json!({"blockedModules": ["sctp"]})));
    let runtime = name("a");
    let agenda = Agenda::new(&record, &[&runtime], Scope::Node, false);
    assert_eq!(agenda.runtimes.len(), 1);
    assert!(!agenda.needs_daemon());
}

#[test]
fn each_snapshotter_in_use_and_each_default_that_stands_is_proven() {
    let mut payload = with_class(json!({"default": true, "containerd": {"snapshotter": "erofs"}}));
    payload.containerd.default_snapshotter = Some(name("soci"));
    let runtime = name("a");
    let record = record_of(payload.clone());
    let agenda = Agenda::new(&record, &[&runtime], Scope::Classes, true);
    assert_eq!(agenda.wanted_default, Some(&name("crun")));
    assert_eq!(Vec::from_iter(agenda.snapshotters), [&name("erofs"), &name("soci")]);

    let record = record_of(Payload { defaults_withdrawn: true, ..payload });
    let agenda = Agenda::new(&record, &[&runtime], Scope::Classes, true);
    assert_eq!(agenda.wanted_default, None);
    assert_eq!(Vec::from_iter(agenda.snapshotters), [&name("erofs")]);
}

#[test]
fn a_runtime_that_waits_for_a_person_to_restart_the_node_is_not_proven() {
    let waiting = Unproven { previous: None, daemon: ProcessId { pid: 7, started: 1 } };
    let record = Record { unproven: BTreeMap::from([(name("a"), waiting)]), ..Record::default() };
    let first = Change::Install(name("a"), with_class(json!({})));
    let second = Change::Remove(name("b"));
    assert_eq!(provable_runtimes(&record, &[&first, &second]), [&name("b")]);
}

#[test]
fn a_class_that_asks_only_to_be_listed_is_not_run_even_as_the_default_handler() {
    let payload = with_class(json!({"crio": {"verify": "Handler"}}));
    let class: &Handler = &payload.handlers[0];
    assert_eq!(Depth::Pod.for_class(class, true), Depth::Pod);
    assert_eq!(Depth::Pod.for_class(class, false), Depth::Listed);

    let record = record_of(with_class(json!({"verify": "Handler"})));
    assert_eq!(Depth::Pod.for_default_handler(&record, "crun", true), Depth::Listed);
    assert_eq!(Depth::Pod.for_default_handler(&record, "runc", true), Depth::Pod);
}

#[test]
fn a_repair_gets_no_trial_but_runs_a_container_if_it_changes_anything() {
    let depths = [Depth::Listed, Depth::Container, Depth::Pod];
    assert_eq!(depths.map(Depth::runs_trial), [false, false, true]);
    assert_eq!(depths.map(Depth::after_switch), [Depth::Container, Depth::Container, Depth::Pod]);
}

#[test]
fn only_a_removal_goes_ahead_on_a_node_whose_default_handler_was_broken() {
    assert_eq!(Scope::on_broken_node(&Change::Remove(name("a"))), Some(Scope::Classes));
    assert_eq!(Scope::on_broken_node(&Change::Install(name("a"), with_class(json!({})))), None);
}

#[test]
fn a_repair_runs_no_checks() {
    let depths = [Depth::Listed, Depth::Container, Depth::Pod];
    assert_eq!(depths.map(Depth::runs_checks), [false, false, true]);
}

#[test]
fn a_container_to_the_side_is_entered_only_if_its_class_may_be() {
    let crun = name("crun");
    assert_eq!(subject(&crun).without_pod(), WithoutPod::Container(Exec::Try));
    let no_exec = ProofSubject { ability: Ability::StartOnly, ..subject(&crun) };
    assert_eq!(no_exec.without_pod(), WithoutPod::Container(Exec::Skip));
    let own_test = ProofSubject { probe: parsed(json!({"image": "test"})), ..subject(&crun) };
    assert_eq!(own_test.without_pod(), WithoutPod::Container(Exec::Skip));
}

#[test]
fn a_wasm_class_needs_a_pod_and_says_so_unless_a_listing_was_all_that_was_asked() {
    let wasm = name("wasm");
    let wasm = ProofSubject { ability: Ability::Module, ..subject(&wasm) };
    assert_eq!(wasm.request(name("id"), false).program, ProbeProgram::Wasm);
    assert!(matches!(wasm.without_pod(), WithoutPod::Listing(proof) if proof.message.is_some()));
    let listed = ProofSubject { depth: Depth::Listed, ..wasm };
    assert!(matches!(listed.without_pod(), WithoutPod::Listing(proof) if proof.message.is_none()));
}

#[test]
fn a_container_to_the_side_is_credited_only_with_what_it_has_shown() {
    assert_eq!(LimitStatus::of(Some(8), 8), LimitStatus::InForce);
    assert_eq!(LimitStatus::of(Some(9), 8), LimitStatus::NotSeen);
    assert!(LimitStatus::of(None, 8).needs_test_inside(Exec::Try));
    assert!(!LimitStatus::NotSeen.needs_test_inside(Exec::Skip));
    let least = side::ran_a_container(None, Exec::Skip, LimitStatus::NotSeen);
    assert_eq!(least.checks, [ProofCheck::Start]);
    let most = side::ran_a_container(None, Exec::Try, LimitStatus::InForce);
    assert_eq!(most.checks, [ProofCheck::Start, ProofCheck::Exec, ProofCheck::MemoryLimit]);
}

fn answered(outcome: ProbeOutcome, message: &str) -> PodEnd {
    PodEnd::Answered(ProbeAnswer::new(name("id"), outcome, message))
}

fn attempt(end: PodEnd) -> PodAttempt {
    pod::judge(&subject(&name("crun")), end).unwrap()
}

fn no_room() -> PodAttempt {
    attempt(answered(ProbeOutcome::NotRun, "no room"))
}

#[test]
fn a_signal_or_a_clean_exit_may_be_an_eviction_but_the_oom_killer_is_not() {
    assert!(pod::may_be_eviction(0, "Completed") && pod::may_be_eviction(137, "Error"));
    assert!(!pod::may_be_eviction(137, "OOMKilled") && !pod::may_be_eviction(1, "Error"));
}

#[test]
fn a_pod_gets_a_second_try_if_something_else_may_have_failed_it() {
    let wave = [
        attempt(PodEnd::Passed(vec![ProofCheck::Start])),
        attempt(PodEnd::MaybeEvicted("it was killed".into())),
        attempt(answered(ProbeOutcome::Failed, "error unpacking image: no layer")),
        no_room(),
    ];
    assert_eq!(
        pod::second_pods(&wave),
        [SecondPod::No, SecondPod::AsBefore, SecondPod::AfterPull, SecondPod::AsBefore]
    );
    assert_eq!(pod::second_pods(&[no_room(), no_room()]), [SecondPod::No; 2]);
}

#[test]
fn a_last_pod_that_is_killed_fails_and_one_with_no_room_does_not() {
    let killed = attempt(PodEnd::MaybeEvicted("it was killed".into())).into_proof();
    assert_eq!(killed.unwrap_err().to_string(), "it was killed");
    let PodProof::NoPod(Some(why)) = no_room().into_proof().unwrap() else { panic!("a Pod ran") };
    assert_eq!(why.as_str(), "no Pod was run: no room");
}

#[test]
fn a_pod_that_stays_pending_or_never_comes_is_told_from_a_handler_that_fails() {
    let crun = name("crun");
    let class = subject(&crun);
    let default_handler = ProofSubject { handler: None, ..subject(&crun) };
    let pending = || answered(ProbeOutcome::NotStarted, "pending");
    assert!(matches!(pod::judge(&class, pending()), Err(PodFailure::NotStarted { .. })));
    assert!(matches!(pod::judge(&default_handler, pending()), Err(PodFailure::Handler(_))));
    let failed = answered(ProbeOutcome::Failed, "no such file");
    assert!(matches!(pod::judge(&class, failed), Err(PodFailure::Handler(_))));
    assert!(matches!(pod::judge(&class, PodEnd::NeverCame), Err(PodFailure::NoPod(_))));
    let Err(PodFailure::Handler(cause)) = pod::judge(&class, PodEnd::TooSlow) else {
        panic!("a slow container is the handler's failure")
    };
    assert_eq!(cause.to_string(), "its container was not done in 360 s");
}

#[test]
fn a_binary_is_known_through_a_link_and_through_its_launcher() {
    let mut files = MemoryFiles::default();
    files.links.insert("/opt/a/current".into(), "1".into());
    files.texts.insert(format!("/opt/a/1/{LAUNCHERS}/kata.target").into(), "/opt/a/1/shim".into());
    let check = |expected: &str, programs: &[&str]| {
        let programs = Vec::from_iter(programs.iter().copied().map(Utf8PathBuf::from));
        binary::check(&files, expected.into(), &programs).map_err(|fault| fault.to_string())
    };
    let passed: Result<_, String> = Ok(Some(ProofCheck::Binary));
    assert_eq!(check("/opt/a/current/crun", &["/bin/shim", "/opt/a/1/crun"]), passed);
    let launcher = format!("/opt/a/current/{LAUNCHERS}/kata/shim");
    assert_eq!(check(launcher.as_str(), &["/opt/a/1/shim"]), passed);
    assert_eq!(check("/opt/a/current/crun", &[]), Ok(None));
    assert_eq!(
        check("/crun", &["/shim", "/runc"]).unwrap_err(),
        "its container ran under /shim and /runc in place of /crun"
    );
}

#[test]
fn a_limit_that_the_node_does_not_show_must_hold_inside_the_container() {
    assert!(LimitVerdict::NotSeen.needs_test_inside(Ability::Exec));
    assert!(!LimitVerdict::NotSeen.needs_test_inside(Ability::Module));
    assert!(!LimitVerdict::InForce.needs_test_inside(Ability::Exec));
    assert_eq!(LimitVerdict::InForce.conclude(None).unwrap(), Some(ProofCheck::MemoryLimit));
    assert_eq!(
        LimitVerdict::NotSeen.conclude(Some(Ok(()))).unwrap(),
        Some(ProofCheck::MemoryLimit)
    );
    assert!(LimitVerdict::NotSeen.conclude(None).is_err());
    let fault = LimitVerdict::NotSeen.conclude(Some(Err("it took more".into()))).unwrap_err();
    assert!(fault.to_string().contains(", and inside it it took more;"));
    assert!(LimitVerdict::OutsideItsPod("/elsewhere".to_owned()).conclude(None).is_err());
}

#[test]
fn a_pod_that_the_kubelet_gave_no_limit_cannot_fail_for_lacking_one() {
    assert!(LimitVerdict::InUnlimitedPod.needs_test_inside(Ability::Exec));
    assert_eq!(LimitVerdict::InUnlimitedPod.conclude(None).unwrap(), None);
    assert_eq!(LimitVerdict::InUnlimitedPod.conclude(Some(Err("no".into()))).unwrap(), None);
    let held = LimitVerdict::InUnlimitedPod.conclude(Some(Ok(())));
    assert_eq!(held.unwrap(), Some(ProofCheck::MemoryLimit));
}

#[test]
fn a_runtimes_module_must_be_the_staged_one_with_its_firmware_and_without_its_rival() {
    let folder = "/opt/shimwright/a/1/kernel-modules/firmware";
    let staged: StagedModules = parsed(json!({
        "kernel": KERNEL,
        "image": {"image": "m:1", "digest": format!("sha256:{}", "1".repeat(64))},
        "modules": [{
            "name": "new", "file": "new.ko", "sha256": "1", "parameters": [], "role": "listed",
            "needs": [], "displaces": false, "replaces": ["old"],
            "firmware": {"folder": folder, "sha256": "1"},
        }],
    }));
    let whole = KernelModules {
        release: KERNEL.to_owned(),
        loaded: ["new".to_owned()].into(),
        ours: BTreeMap::from([(name("a"), staged.modules.clone())]),
        firmware_path: Some(folder.to_owned()),
    };
    let record = Record { modules: BTreeMap::from([(name("a"), staged)]), ..Record::default() };
    let set: ModuleSet = parsed(json!({"regexp": ".", "image": "m:1", "load": [{"name": "new"}]}));
    let blamed = |modules: &KernelModules| {
        let mismatch = kernel::in_own_modules(modules, &record, &name("a"), &set).unwrap();
        mismatch.map(|mismatch| mismatch.name)
    };
    assert_eq!(blamed(&whole), None);

    let mut with_rival = whole.clone();
    with_rival.loaded.insert("old".to_owned());
    assert_eq!(blamed(&with_rival).unwrap(), "old");
    let no_firmware = KernelModules { firmware_path: Some(String::new()), ..whole.clone() };
    assert_eq!(blamed(&no_firmware).unwrap(), "firmware_class");
    let mut other_build = whole;
    other_build.ours.get_mut(&name("a")).unwrap()[0].sha256 = "2".to_owned();
    assert_eq!(blamed(&other_build).unwrap(), "new");
}

#[test]
fn a_wanted_module_may_be_built_in_and_a_blocked_one_must_stay_out() {
    let payload: Payload =
        parsed(json!({"modulesFromNode": ["tun", "fuse"], "blockedModules": ["algif-aead"]}));
    let mismatch = |loaded: &str, modprobe_loads: bool| {
        let mut files = MemoryFiles::default();
        files.texts.insert("/proc/modules".into(), loaded.to_owned());
        let built_in = format!("/lib/modules/{KERNEL}/modules.builtin");
        files.texts.insert(built_in.into(), "kernel/fs/fuse/fuse.ko\n".to_owned());
        let would_load = async |_: &str| modprobe_loads;
        let found = kernel::in_node_modules(&files, KERNEL, &payload, would_load).now_or_never();
        found.unwrap().unwrap().map(|found| format!("{} {}", found.name, found.why))
    };
    assert_eq!(mismatch("tun", false), None);
    assert!(mismatch("", false).unwrap().starts_with("tun is not loaded"));
    assert!(mismatch("tun\nalgif_aead", false).unwrap().starts_with("algif_aead is in the kernel"));
    assert!(mismatch("tun", true).unwrap().starts_with("algif_aead would still be loaded"));
}

#[test]
fn a_sysctl_must_read_back_but_for_its_spaces() {
    let sysctl = "net.ipv4.ip_local_port_range";
    let payload: Payload = parsed(json!({"sysctls": {sysctl: "1024 2048"}}));
    let live = |value: &str| BTreeMap::from([(sysctl.to_owned(), value.to_owned())]);
    assert_eq!(kernel::in_sysctls(&payload, &live("1024\t2048")), None);
    assert_eq!(
        kernel::in_sysctls(&payload, &live("1 2")).unwrap().why,
        "reads \"1 2\", and not 1024 2048; find what else sets it"
    );
    assert_eq!(kernel::in_sysctls(&payload, &BTreeMap::new()).unwrap().name, sysctl);
}
