//! What OpenShift asks of Shimwright, against the real API server. The tests play the parts of the
//! Machine Config Operator and the Operator Lifecycle Manager.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use shimwright_lab::{Containerd, NAMESPACE, REGISTRY, Run, eventually};

use crate::harness::{Test, tests};
use crate::runtime::wrapper;
use crate::scene::Scene;
use crate::{Result, expect};

pub(super) const TESTS: &[Test] = &[
    tests!(@one the_bundle_and_its_prerequisites_install_a_runtime, EmptyCluster).slow(),
    tests!(@one a_node_waits_for_the_machine_config_operator_and_its_reboot, Slow),
];

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn a_node_waits_for_the_machine_config_operator_and_its_reboot(scene: &Scene<'_>) -> Result {
    let node = scene.node(Containerd::V1_7)?;
    let annotate = |state: &str, current: &str, desired: &str| {
        let annotations = json!({
            "machineconfiguration.openshift.io/state": state,
            "machineconfiguration.openshift.io/currentConfig": current,
            "machineconfiguration.openshift.io/desiredConfig": desired,
        });
        let patch = json!({"metadata": {"annotations": annotations}});
        scene.lab.patch(&format!("/api/v1/nodes/{}", node.name()), &patch)
    };
    let mut runtime = scene.wrapper("runc", "")?;
    annotate("Done", "1", "1")?;
    runtime.install()?;

    annotate("Working", "1", "2")?;
    runtime.set_program(wrapper("# Newer.").as_bytes())?;
    runtime.apply()?;
    runtime.wait_until_it_says("waiting for the Machine Config Operator")?;
    scene.reboot(&node)?;
    runtime.wait_until_ready_on(&node)?;
    assert_eq!(runtime.program_on(&node), wrapper(""));

    annotate("Done", "2", "2")?;
    runtime.wait_for("Ready", "Proven")?;
    assert_eq!(runtime.program_on(&node), wrapper("# Newer."));
    Ok(())
}

/// Creates what OLM makes of a bundle's `manifests`.
fn install_as_olm_does(scene: &Scene<'_>, manifests: &Path) -> Result {
    let file = manifests.join("shimwright.clusterserviceversion.yaml");
    let version: Value = serde_saphyr::from_str(&std::fs::read_to_string(file)?)?;
    for crd in version["spec"]["customresourcedefinitions"]["owned"].as_array().unwrap() {
        let name = crd["name"].as_str().unwrap();
        let file = manifests.join(format!("{name}.yaml"));
        scene.lab.kubectl(&["create", "--filename"]).arg(file).run()?;
        eventually(name, || scene.kubectl(&["get", name]))?;
    }
    let strategy = &version["spec"]["install"]["spec"];
    let permissions = &strategy["clusterPermissions"][0];
    let account = json!({"name": permissions["serviceAccountName"], "namespace": NAMESPACE});
    let subject =
        json!({"kind": "ServiceAccount", "name": account["name"], "namespace": NAMESPACE});
    let role =
        json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "olm"});
    let deployment = &strategy["deployments"][0];
    let metadata =
        json!({"name": deployment["name"], "namespace": NAMESPACE, "labels": deployment["label"]});
    let rbac = "rbac.authorization.k8s.io/v1";
    let objects = [
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account}),
        json!({"apiVersion": rbac, "kind": "ClusterRole", "metadata": {"name": "olm"}, "rules": permissions["rules"]}),
        json!({"apiVersion": rbac, "kind": "ClusterRoleBinding", "metadata": {"name": "olm"}, "roleRef": role, "subjects": [subject]}),
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment["spec"]}),
    ];
    Ok(scene.lab.apply(&json!({"apiVersion": "v1", "kind": "List", "items": objects}))?)
}

/// Whether one of the chart's ServiceAccounts may use the `privileged` security context constraint.
fn may_be_privileged(scene: &Scene<'_>, account: &str) -> Result<bool> {
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {
        "user": format!("system:serviceaccount:{NAMESPACE}:shimwright-{account}"),
        "resourceAttributes": {
            "namespace": NAMESPACE, "verb": "use", "group": "security.openshift.io",
            "resource": "securitycontextconstraints", "name": "privileged",
        },
    }});
    let mut create = scene.lab.kubectl(&["create", "--filename=-", "--output=json"]);
    let answer: Value = serde_json::from_str(&create.feed(review.to_string().as_bytes())?)?;
    Ok(answer["status"]["allowed"] == true)
}

fn the_bundle_and_its_prerequisites_install_a_runtime(scene: &Scene<'_>) -> Result {
    let dist = &scene.product.dist;
    let folder = tempfile::tempdir()?;
    let archive = dist.join(format!("shimwright-{VERSION}-olm-bundle.tar.gz"));
    Command::new("tar").arg("-xf").arg(archive).arg("-C").arg(folder.path()).run()?;
    scene.lab.push(&scene.product.image, &format!("{REGISTRY}/shimwright:{VERSION}")).run()?;
    let node = scene.node(Containerd::V1_7)?;

    let prerequisites = dist.join("olm-prerequisites.yaml");
    scene.lab.kubectl(&["apply", "--filename"]).arg(prerequisites).run()?;
    install_as_olm_does(scene, &folder.path().join("bundle/manifests"))?;
    let runtime = scene.wrapper("runc", "")?;
    runtime.install()?;
    assert!(may_be_privileged(scene, "installer")? && !may_be_privileged(scene, "operator")?);

    // The admission policies were applied before the kinds that they match existed. They must come
    // into force all the same.
    let patch = r#"--patch={"spec": {"runtimes": []}}"#;
    eventually("the policy to refuse", || {
        let words =
            ["patch", "nodeinstallation", node.name(), "--type=merge", "--dry-run=server", patch];
        let answer = scene.kubectl(&words).unwrap_or_else(|error| error.to_string());
        expect(answer.contains("only the Shimwright operator"), answer)
    })?;
    runtime.delete()
}
