//! The operator itself: what it shows, what it is allowed, and how it fails over.

use std::time::Duration;

use serde_json::{Value, json};
use shimwright_lab::{NAMESPACE, Node, Run, eventually};

use crate::harness::tests;
use crate::node::OnNode;
use crate::runtime::{POD_GATE, Runtime, wrapper};
use crate::scene::Scene;
use crate::{Result, expect};

tests![
    the_alerts_and_the_dashboard_use_metrics_that_exist,
    an_installer_speaks_only_for_its_node_and_only_the_operator_gives_orders;
    OwnCluster: helm_upgrade_and_uninstall_disturb_no_node;
    SlowInOwnCluster: a_rollout_outlives_its_leader_and_the_api_server,
];

pub(super) fn leader(scene: &Scene<'_>) -> Result<String> {
    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases");
    let lease = scene.lab.read(&format!("{leases}/shimwright-operator"))?;
    Ok(lease["spec"]["holderIdentity"].as_str().ok_or("no leader")?.to_owned())
}

/// What the leader serves at a path, if it answers with a success.
pub(super) fn ask_leader(scene: &Scene<'_>, path: &str) -> Result<String> {
    let url = format!("/api/v1/namespaces/{NAMESPACE}/pods/{}:8081/proxy/{path}", leader(scene)?);
    Ok(scene.lab.read_text(&url)?)
}

fn helm(scene: &Scene<'_>, verb: &str, args: &[&str]) -> Result<String> {
    let mut helm = scene.lab.helm(&[verb, "shimwright", "--namespace", NAMESPACE]);
    Ok(helm.arg(&scene.product.chart).args(args).read()?)
}

fn the_alerts_and_the_dashboard_use_metrics_that_exist(scene: &Scene<'_>) -> Result {
    let _node = scene.fleet(1)?;
    let runtime = scene.wrapper("runc", "")?;
    runtime.install()?;
    let installed =
        format!("shimwright_runtime_nodes{{runtime=\"{}\",phase=\"Installed\"}} 1\n", runtime.name);
    let metrics = eventually("the runtime's metric", || -> Result<String> {
        let metrics = ask_leader(scene, "metrics")?;
        expect(metrics.contains(&installed), &metrics).map(|()| metrics)
    })?;

    let options = "--set=metrics.podMonitor=true,metrics.alerts=true,metrics.dashboard=true,metrics.labels.team=a,openshift=true";
    let rendered = helm(scene, "template", &[options])?;
    for words in [
        "kind: PodMonitor",
        "kind: PrometheusRule",
        "grafana_dashboard",
        "\"team\":\"a\"",
        "securitycontextconstraints",
    ] {
        assert!(rendered.contains(words), "{words}");
    }
    let words = rendered.split(|character: char| character != '_' && !character.is_alphanumeric());
    let used: Vec<_> = words.filter(|word| word.starts_with("shimwright_")).collect();
    assert!(
        used.len() > 5 && used.iter().all(|metric| metrics.contains(&format!("\n{metric}"))),
        "{used:?}"
    );
    Ok(())
}

fn an_installer_speaks_only_for_its_node_and_only_the_operator_gives_orders(
    scene: &Scene<'_>,
) -> Result {
    let nodes = scene.fleet(2)?;
    let mut runtime = scene.wrapper("runc", "")?;
    let node = &nodes[0];
    runtime.install()?;
    let patch = |body: Value| {
        scene.kubectl(&[
            "patch",
            "nodeinstallation",
            node.name(),
            "--type=merge",
            "--patch",
            &body.to_string(),
        ])
    };
    let pod = scene.our_pods(node.name())?[0]["metadata"]["name"].take();
    let pod = pod.as_str().unwrap();
    let bound = [
        "create",
        "token",
        "shimwright-installer",
        "--namespace",
        NAMESPACE,
        "--bound-object-kind=Pod",
        "--bound-object-name",
        pod,
    ];
    let token = format!("Authorization: Bearer {}", scene.kubectl(&bound)?.trim());
    let report_on = |node: &Node<'_>| {
        let mut curl = scene.lab.curl(&format!(
            "/apis/shimwright.dev/v1alpha1/nodeinstallations/{}/status",
            node.name()
        ));
        curl.args([
            "-X",
            "PATCH",
            "-H",
            &token,
            "-H",
            "Content-Type: application/merge-patch+json",
        ]);
        curl.args(["--data", &json!({"status": {"formatVersion": 0}}).to_string()]).read()
    };
    let refusal = report_on(&nodes[1])?;
    assert!(refusal.contains("only on its own node"), "{refusal}");
    let refusal = patch(json!({"spec": {"runtimes": []}})).unwrap_err().to_string();
    assert!(refusal.contains("only the Shimwright operator"), "{refusal}");
    patch(json!({"metadata": {"labels": {"anyone": "may"}}}))?;

    // No older installer exists, so the test writes the report of one.
    report_on(node)?;
    runtime.set_program(wrapper("# Newer.").as_bytes())?;
    runtime.apply()?;
    let name = node.name();
    runtime.wait_until_it_says(&format!(
        "updated 1 of 2 nodes, with 2 taking pods; {name}: its installer is older"
    ))?;
    assert_eq!(runtime.program_on(node), wrapper(""));
    scene.kubectl(&["delete", "pod", "--namespace", NAMESPACE, pod])?;
    runtime.wait_for("Ready", "Proven").map(drop)
}

/// The state that a finished rollout leaves, without the fields that differ between two runs.
fn outcome(scene: &Scene<'_>, runtime: &Runtime<'_>, nodes: &[Node<'_>]) -> Result<Value> {
    let mut status = runtime.wait_for("Ready", "Proven")?;
    status["conditions"][0]["lastTransitionTime"].take();
    status["observedGeneration"].take();
    status["conditions"][0]["observedGeneration"].take();
    status["provenRevision"].take();
    let of_node = |node: &Node<'_>| -> Result<Value> {
        let mut object = scene.node_object(node)?;
        Ok(json!([
            object["metadata"]["labels"].take(),
            object["spec"]["unschedulable"],
            node.files()?
        ]))
    };
    let class = scene.lab.get(&["runtimeclass", &runtime.name])?["scheduling"].take();
    Ok(json!([status, class, nodes.iter().map(of_node).collect::<Result<Vec<_>>>()?]))
}

fn a_rollout_outlives_its_leader_and_the_api_server(scene: &Scene<'_>) -> Result {
    let nodes = scene.fleet(3)?;
    let runtime = scene.wrapper("gated", POD_GATE)?;
    nodes.iter().try_for_each(|node| node.write("/root/go", ""))?;
    runtime.install()?;
    let clean = outcome(scene, &runtime, &nodes)?;
    runtime.delete()?;

    nodes.iter().try_for_each(|node| node.sh("rm /root/go").map(drop))?;
    runtime.apply()?;
    nodes[0].wait_for_file("/root/waiting")?;
    let first = leader(scene)?;
    let host = scene.lab.node("operator")?;
    host.sh(&format!("for it in $(pgrep -x shimwright-oper); do ! grep -qz POD_NAME={first} /proc/$it/environ || kill -KILL $it; done"))?;
    nodes[0].write("/root/go", "")?;

    nodes[1].wait_for_file("/root/waiting")?;
    assert!(!nodes[2].path("/root/waiting").exists());
    scene.lab.stop_api_server()?;
    nodes[1..].iter().try_for_each(|node| node.write("/root/go", ""))?;
    // The sleep is fixed, because the length of the outage is what is tested.
    std::thread::sleep(Duration::from_secs(30));
    scene.lab.start_api_server()?;
    Ok(eventually("the outcome of a clean run", || {
        let now = outcome(scene, &runtime, &nodes)?;
        expect(now == clean, &now[0])
    })?)
}

fn helm_upgrade_and_uninstall_disturb_no_node(scene: &Scene<'_>) -> Result {
    let node = &scene.fleet(1)?[0];
    let runtime = scene.wrapper("runc", "")?;
    runtime.install()?;
    let pod = scene.pod(node, Some(&runtime.name))?;
    let files = node.files()?;
    let daemon = node.containerd_pid()?;
    let values = scene.lab.dir().join("values.json");
    std::fs::write(
        &values,
        scene
            .lab
            .helm(&["get", "values", "shimwright", "--namespace", NAMESPACE, "-o", "json"])
            .read()?,
    )?;
    let values = format!("--values={}", values.display());

    helm(scene, "upgrade", &[&values, "--set=logFormat=json", "--wait"])?;
    eventually("a new leader that logs JSON", || {
        let log = scene.log_of(&leader(scene)?)?;
        expect(
            serde_json::from_str::<Value>(log.lines().next().unwrap_or_default())?["message"]
                == "leading",
            log,
        )
    })?;
    scene.lab.helm(&["uninstall", "shimwright", "--namespace", NAMESPACE, "--wait"]).run()?;
    eventually("the installer to go", || expect(scene.our_pods(node.name())?.is_empty(), "a pod"))?;
    expect(runtime.is_ready_on(node)? && runtime.has_class()?, "it no longer serves")?;
    helm(scene, "install", &[&values, "--wait"])?;
    assert_eq!(node.containerd_pid()?, daemon);
    node.assert_files_are(&files)?;
    pod.assert_undisturbed()
}
