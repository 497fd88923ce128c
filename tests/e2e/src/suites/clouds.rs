//! What managed clusters and GitOps tools do, as far as the real API server can reproduce it.

use std::process::Command;

use serde_json::{Value, json};
use shimwright_lab::Containerd::V1_7;
use shimwright_lab::{Lab, NAMESPACE, Run, eventually};

use crate::harness::tests;
use crate::node::OnNode;
use crate::runtime::{POD_GATE, assert_mentions, condition, nodes_in};
use crate::scene::Scene;
use crate::{Result, expect};

tests![
    nodes_that_can_run_no_installer_are_ineligible_and_one_in_its_turn_is_protected,
    a_taint_that_the_cloud_keeps_is_named_and_holds_up_nothing_else,
    a_new_runtime_is_not_current_and_a_pool_at_zero_gets_ready,
    the_chart_works_inside_another_with_the_usual_values,
];

fn nodes_that_can_run_no_installer_are_ineligible_and_one_in_its_turn_is_protected(
    scene: &Scene<'_>,
) -> Result {
    let node = scene.node(V1_7)?;
    let runtime = scene.wrapper("gated", POD_GATE)?;
    // Neither of these nodes can run an installer. Both names sort before the real node's, so
    // either would be the canary if it were eligible.
    let others = [
        ("arch", "kubernetes.io/arch", "s390x"),
        ("fargate", "eks.amazonaws.com/compute-type", "fargate"),
    ];
    for (short, key, value) in others {
        let metadata =
            json!({"name": scene.name(short), "labels": {"kubernetes.io/os": "linux", key: value}});
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        scene.apply(
            json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}),
        )?;
    }
    let protection = || -> Result<Value> {
        Ok(scene.node_object(&node)?["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"]
            .take())
    };
    runtime.apply()?;
    node.wait_for_file("/root/waiting")?;
    assert_eq!(protection()?, "true");
    node.write("/root/go", "")?;
    let status = runtime.wait_for("Ready", "Proven")?;
    assert_eq!(protection()?, Value::Null);
    let names = others.map(|(short, ..)| scene.name(short));
    assert_eq!(*nodes_in(&status, "Ineligible"), json!(names));
    for name in names {
        assert!(
            !scene.lab.get(&["node", &name])?["metadata"]["labels"]
                .to_string()
                .contains("shimwright.dev/installer")
        );
        scene.kubectl(&["delete", "node", &name])?;
    }
    Ok(())
}

fn a_taint_that_the_cloud_keeps_is_named_and_holds_up_nothing_else(scene: &Scene<'_>) -> Result {
    let node = scene.node(V1_7)?;
    let mut runtime = scene.wrapper("runc", "")?;
    let policy = scene.name("pool-taints");
    let key = format!("example.com/{}", scene.id);
    scene.kubectl(&["taint", "node", node.name(), &format!("{key}:NoSchedule")])?;
    // AKS keeps a pool's taints with a webhook. An admission policy has the same effect.
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"], "resourceNames": [node.name()]});
    let keeps = json!({"expression": format!("object.spec.?taints.orValue([]).exists(taint, taint.key == '{key}')"), "message": "it is the pool's"});
    for (kind, spec) in [
        (
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [keeps]}),
        ),
        (
            "ValidatingAdmissionPolicyBinding",
            json!({"policyName": policy, "validationActions": ["Deny"]}),
        ),
    ] {
        scene.apply(json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": policy}, "spec": spec}))?;
    }
    eventually("the policy to hold", || {
        let lifted =
            scene.kubectl(&["taint", "node", node.name(), &format!("{key}-"), "--dry-run=server"]);
        let answer = lifted.unwrap_or_else(|error| error.to_string());
        expect(answer.contains("it is the pool's"), answer)
    })?;
    runtime.spec["scheduling"] = json!({"startupTaints": [key]});
    runtime.install()?;
    let status =
        runtime.wait_until("stuck", |status| condition(status, "NodesStuck").is_object())?;
    assert_mentions(&condition(&status, "NodesStuck")["message"], "it is the pool's");
    assert!(runtime.is_ready_on(&node)?);
    let findings = scene.lab.client(&scene.product.cli, &["doctor"]).output()?.stdout;
    let told = format!("{} keeps the startup taint {key}", node.name());
    assert_mentions(&json!(String::from_utf8(findings)?), &told);
    scene
        .kubectl(&["delete", "validatingadmissionpolicybinding,validatingadmissionpolicy", &policy])
        .map(drop)
}

fn a_new_runtime_is_not_current_and_a_pool_at_zero_gets_ready(scene: &Scene<'_>) -> Result {
    let mut runtime = scene.wrapper("runc", "")?;
    runtime.spec["scheduling"] = json!({"mode": "NodeSelector"});
    let mut create = scene.lab.kubectl(&["create", "--output=json", "--filename=-"]);
    let created: Value =
        serde_json::from_str(&create.feed(runtime.manifest().to_string().as_bytes())?)?;
    assert_eq!(created["status"], json!({"observedGeneration": -1}));
    runtime.wait_for("Ready", "NoNodes")?;
    assert!(runtime.has_class()?);
    runtime.delete()
}

fn the_chart_works_inside_another_with_the_usual_values(scene: &Scene<'_>) -> Result {
    let parent = tempfile::tempdir()?;
    std::fs::create_dir(parent.path().join("charts"))?;
    Command::new("cp")
        .arg("-r")
        .arg(&scene.product.chart)
        .arg(parent.path().join("charts/shimwright"))
        .run()?;
    let dependency =
        json!({"name": "shimwright", "version": "*", "condition": "shimwright.enabled"});
    let chart = json!({"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": [dependency]});
    std::fs::write(parent.path().join("Chart.yaml"), chart.to_string())?;
    let digest = shimwright_image::sha256(b"");
    let render = |is_enabled: bool| -> Result<Vec<Value>> {
        let own = json!({
            "enabled": is_enabled, "image": {"repository": "ghcr.io/team/shimwright", "tag": "1", "digest": digest},
            "commonLabels": {"team": "a", "app.kubernetes.io/name": "other"}, "podAnnotations": {"a": "b"},
            "operator": {"affinity": {"podAffinity": {}}}, "networkPolicy": {"enabled": true},
        });
        let global = json!({"imageRegistry": "mirror.example.com", "imagePullSecrets": ["login"], "other": 1});
        std::fs::write(
            parent.path().join("values.yaml"),
            json!({"shimwright": own, "global": global}).to_string(),
        )?;
        let mut helm = Command::new(Lab::helm_program());
        let rendered =
            helm.args(["template", "--namespace", NAMESPACE]).arg(parent.path()).read()?;
        Ok(serde_saphyr::from_multiple(&rendered)?)
    };
    assert!(render(false)?.is_empty());
    let mut objects = render(true)?;
    objects.retain(|object| object["kind"] != "CustomResourceDefinition");
    assert!(objects.iter().all(|object| object["metadata"]["labels"]["team"] == "a"));
    let of_kind = |kind: &'static str| objects.iter().filter(move |object| object["kind"] == kind);
    assert_eq!((of_kind("ResourceQuota").count(), of_kind("NetworkPolicy").count()), (1, 4));
    for workload in of_kind("Deployment").chain(of_kind("DaemonSet")) {
        let Value::Object(pod) = &workload["spec"]["template"] else { panic!("{workload}") };
        assert_eq!(pod["metadata"]["annotations"]["a"], "b");
        assert_eq!(pod["metadata"]["labels"]["app.kubernetes.io/name"], "shimwright");
        assert_eq!(pod["spec"]["imagePullSecrets"], json!([{"name": "login"}]));
        assert_eq!(
            pod["spec"]["containers"][0]["image"],
            format!("mirror.example.com/team/shimwright:1@{digest}")
        );
    }
    assert_eq!(
        of_kind("Deployment").next().unwrap()["spec"]["template"]["spec"]["affinity"],
        json!({"podAffinity": {}})
    );
    scene
        .validate(&json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())
        .map_err(Into::into)
}
