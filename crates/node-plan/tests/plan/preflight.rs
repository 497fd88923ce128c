//! What a restart may load, and which pods it waits for.

use std::collections::BTreeSet;

use camino::Utf8Path;
use serde_json::json;
use shimwright_containerd_config::Generator;
use shimwright_node_plan::NodePlan;
use shimwright_node_plan::arguments::Arguments;
use shimwright_node_plan::blocker::{Blocker, Fragility};
use shimwright_node_plan::facts::Daemon;
use shimwright_node_plan::files::MemoryFiles;
use shimwright_node_plan::preflight::shims::{Suspect, TaskOutlook, Verdict, verdict};
use shimwright_node_plan::preflight::{
    DaemonNetwork, LoadedContainerd, LocalAddresses, PlannedRestart, RehearsedContainerd,
    UnitCheck, UnitCommand, loss_of_state, obstacle_to_start,
};
use shimwright_node_plan::record::{Engine, Record, Service, Version};
use toml::Table;

use crate::fake_node::{FakeNode, and, install, with_handler};

/// A node with containerd 1.7, and a plan that changes none of its settings.
struct Scene {
    record: Record,
    plan: NodePlan,
    daemon: Daemon,
}

impl Scene {
    fn new() -> Self {
        let daemon = FakeNode::containerd([1, 7, 0]).daemon;
        Self { record: Record::default(), plan: NodePlan::default(), daemon }
    }

    fn generated(config: &str, generator: Generator) -> Self {
        let mut scene = Self::new();
        let release = scene.daemon.binary.version.release();
        scene.daemon.engine =
            Engine::Containerd { release, config: config.into(), generator: Some(generator) };
        scene
    }

    fn restart(&self) -> PlannedRestart<'_> {
        PlannedRestart {
            record: &self.record,
            plan: &self.plan,
            daemon: &self.daemon,
            arguments: Arguments::default(),
            has_pods: true,
            handlers_in_use: BTreeSet::new(),
        }
    }

    fn service(&self) -> &Service {
        self.daemon.service().unwrap()
    }
}

fn rehearsed(dump: &Table) -> RehearsedContainerd<'_> {
    RehearsedContainerd { dump, snapshotter: None, sandbox_image: Some("pause:new"), loaded: None }
}

#[test]
fn an_older_release_and_a_new_pause_image_matter_only_on_a_node_with_pods() {
    let (scene, dump, loaded) = (Scene::new(), Table::new(), LoadedContainerd::default());
    let busy = scene.restart();
    let idle = PlannedRestart { has_pods: false, ..scene.restart() };
    let running = Version([2, 1, 0]);
    assert!(busy.in_release(running).is_err() && idle.in_release(running).is_ok());
    assert_eq!(busy.new_pause_image(&loaded, &rehearsed(&dump)), Some("pause:new"));
    assert_eq!(idle.new_pause_image(&loaded, &rehearsed(&dump)), None);
}

#[test]
fn a_takeover_tells_where_its_links_will_lead() {
    let link = json!({"path": "/opt/kata/bin", "target": "program", "adopt": true});
    let change = install("a", and(with_handler("a", "1"), json!({"links": [link]})));
    let links_on = |node: &mut FakeNode| {
        let scene = Scene { plan: node.plan(&change).unwrap(), ..Scene::new() };
        scene.restart().links_after_takeover()
    };
    assert!(links_on(&mut FakeNode::containerd([1, 7, 0])).is_empty());
    let mut taken = FakeNode::containerd([1, 7, 0]);
    taken.write("/opt/kata/bin", "theirs");
    let links = links_on(&mut taken);
    let target = |path: &str| links[Utf8Path::new(path)].clone().unwrap();
    assert_eq!(target("/opt/kata/bin"), "/opt/shimwright/a/current/program");
    assert_eq!(target("/opt/shimwright/a/current"), change.payload().unwrap().revision().as_str());
}

#[test]
fn a_distributions_row_says_which_of_its_files_are_read_for_edits() {
    let dump = Table::new();
    for (config, generator, has_templates, settings) in [
        (
            "/data/agent/etc/containerd/config.toml",
            Generator::K3s,
            true,
            Some("/etc/rancher/k3s/config.yaml"),
        ),
        (
            "/k3s/rke2/agent/etc/containerd/config.toml",
            Generator::K3s,
            true,
            Some("/etc/rancher/rke2/config.yaml"),
        ),
        ("/snap/args/containerd.toml", Generator::MicroK8s, true, None),
        ("/etc/k0s/containerd.toml", Generator::K0s, false, None),
        (
            "/usr/share/containerd/config.toml",
            Generator::Image("/etc/copy.toml".into()),
            false,
            None,
        ),
    ] {
        let scene = Scene::generated(config, generator);
        let restart = scene.restart();
        let found = restart.in_templates(&rehearsed(&dump), |_| Some("root = '/new'".to_owned()));
        assert_eq!(found.is_err(), has_templates, "{config}");
        let files = restart.settings_files(&MemoryFiles::default()).unwrap();
        assert_eq!(files.first().map(|main| main.as_str()), settings, "{config}");
    }
}

#[test]
fn a_backup_among_the_drop_ins_of_k3s_is_no_setting() {
    let scene = Scene::generated("/k3s/rke2/agent/etc/containerd/config.toml", Generator::K3s);
    let mut files = MemoryFiles::default();
    for name in ["20.YML", "10.yaml", "10.yaml.bak", "old/10.yaml"] {
        files.texts.insert(format!("/etc/rancher/rke2/config.yaml.d/{name}").into(), String::new());
    }
    let found = scene.restart().settings_files(&files).unwrap();
    let names = Vec::from_iter(found.iter().filter_map(|path| path.file_name()));
    assert_eq!(names, ["config.yaml", "10.yaml", "20.YML"]);
}

#[test]
fn another_program_in_the_unit_counts_unless_it_is_a_script_or_our_own_doing() {
    let scene = Scene::new();
    let in_unit = ["/opt/containerd".to_owned()];
    let running = ["/usr/bin/containerd".to_owned()];
    assert!(UnitCommand::new(scene.service(), &in_unit, &running, |_| true).is_none());
    let command = UnitCommand::new(scene.service(), &in_unit, &running, |_| false).unwrap();
    assert!(command.in_program(UnitCheck::Whole, |_| false).is_err());
    assert!(command.in_program(UnitCheck::Whole, |_| true).is_ok());
    assert!(command.in_program(UnitCheck::ButForConfig, |_| false).is_ok());
}

#[test]
fn state_is_lost_only_inside_a_folder_that_systemd_deletes() {
    let scene = Scene::new();
    let deleted = ["containerd".to_owned()];
    let is_lost = |state: &str| loss_of_state(scene.service(), state.into(), &deleted).is_some();
    assert!(is_lost("/run/containerd") && !is_lost("/run/containerd-state"));
}

#[test]
fn a_cgroup_to_join_must_be_in_either_hierarchy() {
    let dump: Table = "cgroup.path = '/runtime'".parse().unwrap();
    let network = DaemonNetwork { local: LocalAddresses::parse("", ""), listeners: Vec::new() };
    let starts = |existing: &str| {
        obstacle_to_start(&dump, &network, |_| false, |path| path.as_str() == existing).is_none()
    };
    assert!(starts("/sys/fs/cgroup/runtime") && starts("/sys/fs/cgroup/cpu/runtime"));
    assert!(!starts("/sys/fs/cgroup/other"));
}

#[test]
fn a_shim_that_hangs_comes_before_the_pods_that_would_be_lost() {
    let suspect = |task: &str, outlook: TaskOutlook| Suspect {
        task: task.to_owned(),
        pod: "ns/pod".to_owned(),
        outlook,
    };
    let why = Fragility::ShimIsGone;
    let mut suspects =
        vec![suspect("a", TaskOutlook::Lost(why)), suspect("b", TaskOutlook::Lost(why))];
    let blocker = Blocker::RestartWouldKill { pods: vec!["ns/pod".to_owned()], why };
    assert_eq!(verdict(suspects.clone()), Verdict::Blocked(blocker));
    suspects.push(suspect("c", TaskOutlook::Deleted));
    assert_eq!(verdict(suspects), Verdict::Hangs(vec!["c".to_owned()]));
    assert_eq!(verdict(Vec::new()), Verdict::Safe);
}

/// Each kind of wait for these bystanders.
fn waits(pods: &[&str]) -> [Blocker; 3] {
    let pods = Vec::from_iter(pods.iter().map(|pod| (*pod).to_owned()));
    [
        Blocker::of_restart(pods.clone(), Fragility::ListsNoProcesses).unwrap(),
        Blocker::of_reload(pods.clone()).unwrap(),
        Blocker::of_unload(pods, vec!["sfc".to_owned()]).unwrap(),
    ]
}

#[test]
fn an_earlier_wait_keeps_the_pods_that_still_run_and_the_containers_outside_any() {
    assert_eq!(
        waits(&["ns/gone", "ns/runs", "bare"]).map(|wait| wait.among_running(&["ns/runs"])),
        waits(&["ns/runs", "bare"]).map(Some)
    );
    assert_eq!(waits(&["ns/gone"]).map(|wait| wait.among_running(&[])), [None, None, None]);
}

#[test]
fn a_wait_goes_on_only_for_the_bystanders_that_the_last_turn_met() {
    let [last_turn, ..] = waits(&["ns/daemon", "ns/mended", "bare"]);
    assert_eq!(
        waits(&["ns/daemon", "ns/back", "bare"]).map(|wait| wait.also_in(&last_turn)),
        waits(&["ns/daemon", "bare"]).map(Some)
    );
    assert_eq!(waits(&["ns/back"]).map(|wait| wait.also_in(&last_turn)), [None, None, None]);
}

#[test]
fn a_pod_that_holds_the_resource_does_not_put_off_its_own_eviction() {
    let holders = ["ns/holder".to_owned()];
    assert_eq!(
        waits(&["ns/holder", "ns/other"]).map(|wait| wait.without(&holders)),
        waits(&["ns/other"]).map(Some)
    );
    assert_eq!(waits(&["ns/holder"]).map(|wait| wait.without(&holders)), [None, None, None]);
}

#[test]
fn a_wait_for_bystanders_says_when_a_drain_helps() {
    for wait in waits(&["ns/pod"]) {
        assert!(wait.is_for_bystanders());
        assert!(wait.to_string().contains("only for an install or an upgrade"), "{wait}");
    }
}
