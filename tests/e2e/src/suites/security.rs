//! The claims of docs/reference/security.md: what a node, and the operator, cannot do.

use serde_json::{Value, json};
use shimwright_lab::Containerd::V1_7;
use shimwright_lab::{BUILDER_IMAGE, NAMESPACE, Run, eventually};

use super::operator::leader;
use crate::harness::tests;
use crate::node::OnNode;
use crate::scene::Scene;
use crate::{Result, expect};

tests![
    a_kubelet_cannot_give_itself_our_labels,
    an_installer_reads_only_the_secrets_that_runtimes_name_and_keeps_them_from_other_users,
    the_operator_is_held_to_its_own_patches_jobs_and_grants;
    EmptyCluster: the_operator_starts_behind_a_startup_taint_and_leaves_a_runtimes_node,
];

fn account(name: &str) -> String {
    format!("--as=system:serviceaccount:{NAMESPACE}:shimwright-{name}")
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, words: &str) {
    let refusal = outcome.unwrap_err().to_string();
    assert!(refusal.contains(words), "{refusal} does not say {words:?}");
}

/// Whether an installer may get this Secret.
pub(super) fn installers_may_read(scene: &Scene<'_>, secret: &str) -> bool {
    let secret = format!("secret/{secret}");
    scene
        .kubectl(&[
            "auth",
            "can-i",
            "get",
            &secret,
            "--namespace",
            NAMESPACE,
            &account("installer"),
        ])
        .is_ok()
}

fn a_kubelet_cannot_give_itself_our_labels(scene: &Scene<'_>) -> Result {
    let name = scene.name("taken-over");
    let as_kubelet = |words: &[&str]| {
        let mut kubectl = scene.lab.kubectl(words);
        kubectl.args([&format!("--as=system:node:{name}"), "--as-group=system:nodes"]);
        kubectl
    };
    let register = |labels: Value| -> Result<String> {
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}});
        Ok(as_kubelet(&["create", "--validate=false", "--filename=-"])
            .feed(node.to_string().as_bytes())?)
    };
    // The Node is replaced whole, because `kubectl patch` would first read its status, which a
    // kubelet may not do.
    let update = |field: &str, entries: &Value, part: &str| -> Result<String> {
        let mut node = scene.lab.get(&["node", &name])?;
        node["metadata"][field] = entries.clone();
        let path = format!("/api/v1/nodes/{name}{part}");
        Ok(as_kubelet(&["replace", "--raw", &path, "--filename=-"])
            .feed(node.to_string().as_bytes())?)
    };
    assert_refused(register(json!({"shimwright.dev/installer": "true"})), "only Shimwright sets");
    register(json!({"pool": "a"}))?;
    // Each write is retried, because the cluster taints a new node, and may do so between the
    // test's read and its write.
    for (field, entries) in [
        ("labels", json!({"shimwright.dev/installer": "true"})),
        ("labels", json!({"class.shimwright.dev/kata": "ready"})),
        ("annotations", json!({"shimwright.dev/cordoned": "true"})),
    ] {
        for part in ["", "/status"] {
            eventually("the policy's refusal", || match update(field, &entries, part) {
                Err(refusal) if refusal.to_string().contains("only Shimwright sets") => Ok(()),
                other => Result::Err(format!("{other:?}").into()),
            })?;
        }
    }
    eventually("another label", || update("labels", &json!({"pool": "b"}), "/status"))?;
    scene.kubectl(&["delete", "node", &name]).map(drop)
}

fn an_installer_reads_only_the_secrets_that_runtimes_name_and_keeps_them_from_other_users(
    scene: &Scene<'_>,
) -> Result {
    let node = scene.node(V1_7)?;
    let mut runtime = scene.wrapper("runc", "")?;
    let secret = super::images::secret(scene, "generic", &["--from-literal=token=a".to_owned()])?;
    assert!(!installers_may_read(scene, &secret));
    let artifact = &mut runtime.spec["artifacts"][0];
    artifact["secretRef"] = json!(secret);
    artifact["url"] = json!(format!("{}?signature=hunter2", artifact["url"].as_str().unwrap()));
    let mut warned =
        scene.lab.kubectl(&["create", "--dry-run=server", "--warnings-as-errors", "--filename=-"]);
    assert_refused(
        warned.feed(runtime.manifest().to_string().as_bytes()).map_err(Into::into),
        "a url has a query",
    );
    runtime.install()?;
    assert!(installers_may_read(scene, &secret));
    for other in ["sh.helm.release.v1.shimwright.v1", "shimwright-builder", "shimwright-installer"]
    {
        assert!(!installers_may_read(scene, other), "{other}");
    }

    let search = "grep -rls hunter2 /etc /opt /var/lib/shimwright /var/cache/shimwright /run/shimwright* || true";
    assert!(node.sh(search)?.contains("record.json"));
    assert_eq!(
        node.run(&[
            "setpriv",
            "--reuid=65534",
            "--regid=65534",
            "--clear-groups",
            "sh",
            "-c",
            search
        ])?,
        ""
    );
    runtime.delete()?;
    Ok(eventually("the grant to go", || expect(!installers_may_read(scene, &secret), "allowed"))?)
}

fn the_operator_is_held_to_its_own_patches_jobs_and_grants(scene: &Scene<'_>) -> Result {
    let operator = account("operator");
    let name = scene.name("patched");
    let taints = json!([{"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}]);
    let metadata = json!({"name": name, "labels": {"team": "a"}});
    scene.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {"unschedulable": true, "taints": taints}}))?;
    // The test uses curl with the operator's token, because `kubectl patch` first reads the object,
    // which the operator may not do.
    let token =
        scene.kubectl(&["create", "token", "shimwright-operator", "--namespace", NAMESPACE])?;
    let send = |method: &str, path: &str, body: &Value| -> Result<Value> {
        let kind = if method == "PATCH" { "merge-patch+json" } else { "json" };
        let mut curl = scene.lab.curl(&format!("{path}?dryRun=All"));
        curl.args(["-X", method, "-H", &format!("Authorization: Bearer {}", token.trim())]);
        curl.args([
            "-H",
            &format!("Content-Type: application/{kind}"),
            "--data",
            &body.to_string(),
        ]);
        let answer: Value = serde_json::from_str(&curl.read()?)?;
        expect(answer["kind"] != "Status", &answer["message"]).map(|()| answer)
    };
    let patch = |body: Value| send("PATCH", &format!("/api/v1/nodes/{name}"), &body);
    patch(
        json!({"metadata": {"labels": {"a": "b"}, "annotations": {"shimwright.dev/labels": "a"}}}),
    )?;
    for (body, words) in [
        (json!({"metadata": {"labels": {"team": "b"}}}), "a label that someone else"),
        (
            json!({"metadata": {"annotations": {"shimwright.dev/labels": "team"}}}),
            "a label that someone else",
        ),
        (json!({"metadata": {"annotations": {"a": "b"}}}), "only its own annotations"),
        (json!({"spec": {"taints": []}}), "lift none of Kubernetes' own"),
        (json!({"spec": {"unschedulable": false}}), "may not uncordon"),
        (json!({"spec": {"providerID": "other"}}), "may change only"),
    ] {
        assert_refused(patch(body), words);
    }
    scene.kubectl(&["delete", "node", &name])?;

    let create_job = |field: &str, value: Value| {
        let container = json!({"name": "a", "image": BUILDER_IMAGE, "command": ["buildah"]});
        let mut pod = json!({"restartPolicy": "Never", "automountServiceAccountToken": false, "containers": [container]});
        pod[field] = value;
        let job = json!({"metadata": {"name": name}, "spec": {"template": {"spec": pod}}});
        send("POST", &format!("/apis/batch/v1/namespaces/{NAMESPACE}/jobs"), &job)
    };
    create_job("volumes", json!([{"name": "a", "emptyDir": {}}]))?;
    assert_refused(
        create_job("initContainers", json!([{"name": "b", "image": "b"}])),
        "only buildah",
    );
    for (field, value) in [
        ("hostPID", json!(true)),
        ("volumes", json!([{"name": "a", "hostPath": {"path": "/"}}])),
        (
            "volumes",
            json!([{"name": "a", "secret": {"secretName": "sh.helm.release.v1.shimwright.v1"}}]),
        ),
    ] {
        assert_refused(create_job(field, value), "Jobs get no token");
    }

    let every_secret = json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]);
    let role = json!({"metadata": {"name": "shimwright-secrets"}, "rules": every_secret});
    let path = format!(
        "/apis/rbac.authorization.k8s.io/v1/namespaces/{NAMESPACE}/roles/shimwright-secrets"
    );
    assert_refused(send("PUT", &path, &role), "only to get Secrets by name");
    assert_refused(
        scene.kubectl(&["get", "secrets", "--namespace", NAMESPACE, &operator]),
        "forbidden",
    );
    Ok(())
}

fn the_operator_starts_behind_a_startup_taint_and_leaves_a_runtimes_node(
    scene: &Scene<'_>,
) -> Result {
    let sandboxes = scene.node(V1_7)?;
    scene.kubectl(&["taint", "node", sandboxes.name(), "shimwright.dev/startup:NoSchedule"])?;
    scene.lab.install_chart(&scene.product.chart, &scene.product.image)?;
    let mut runtime = scene.wrapper("runc", "")?;
    runtime.spec["scheduling"] = json!({"startupTaints": ["shimwright.dev/startup"]});
    runtime.install()?;
    eventually("the taint to go", || {
        let taints = scene.node_object(&sandboxes)?["spec"]["taints"].take();
        expect(taints.is_null(), taints)
    })?;
    assert_eq!(scene.our_pods(sandboxes.name())?.len(), 3);

    let other = scene.create_node(V1_7, shimwright_lab::Driver::Cgroupfs)?;
    other.power_on()?;
    eventually("both replicas to move", || {
        let counts = [scene.our_pods(sandboxes.name())?, scene.our_pods(other.name())?];
        let leads = |pod: &Value| leader(scene).is_ok_and(|name| pod["metadata"]["name"] == name);
        expect(
            counts[0].len() == 1 && counts[1].iter().any(leads),
            json!(counts.each_ref().map(Vec::len)),
        )
    })?;
    runtime.delete()
}
