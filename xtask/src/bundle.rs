//! The chart, split into a bundle for the Operator Lifecycle Manager and a manifest of the rest.
//!
//! A bundle can hold no DaemonSet and no admission policy. The operator does not create them, because
//! it could then lift the policies that limit it. So an administrator applies them first.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use shimwright_lab::{NAMESPACE, Run};

use crate::cargo::Arch;
use crate::error::{Error, Result, at};
use crate::workspace::VERSION;

const OPERATOR: &str = "shimwright-operator";
/// What a bundle says of itself, both in `metadata/annotations.yaml` and in its image's labels.
const ANNOTATIONS: [(&str, &str); 6] = [
    ("operators.operatorframework.io.bundle.mediatype.v1", "registry+v1"),
    ("operators.operatorframework.io.bundle.manifests.v1", "manifests/"),
    ("operators.operatorframework.io.bundle.metadata.v1", "metadata/"),
    ("operators.operatorframework.io.bundle.package.v1", "shimwright"),
    ("operators.operatorframework.io.bundle.channels.v1", "alpha"),
    ("operators.operatorframework.io.bundle.channel.default.v1", "alpha"),
];
/// The infrastructure features that OpenShift's console asks about. None is claimed.
const FEATURES: [&str; 7] = [
    "disconnected",
    "fips-compliant",
    "proxy-aware",
    "tls-profiles",
    "token-auth-aws",
    "token-auth-azure",
    "token-auth-gcp",
];

/// The rendered chart, by who creates each object.
#[derive(Default)]
struct Parts {
    crds: Vec<Value>,
    deployment: Value,
    cluster_role: Value,
    /// The YAML of all that the bundle does not bring. That includes the operator's Role for its
    /// Lease, so an operator that is installed without the policies never leads.
    prerequisites: String,
}

impl Parts {
    fn of(rendered: &str) -> Result<Self> {
        let mut parts = Self::default();
        for document in rendered.trim_start_matches("---\n").split("\n---\n") {
            let objects: Vec<Value> =
                serde_saphyr::from_multiple(document).map_err(Error::Rendered)?;
            let Some(object) = objects.into_iter().next() else { continue };
            let is_operators = object["metadata"]["name"] == OPERATOR;
            match object["kind"].as_str() {
                Some("CustomResourceDefinition") => parts.crds.push(object),
                Some("Deployment") if is_operators => parts.deployment = object,
                Some("ClusterRole") if is_operators => parts.cluster_role = object,
                // OLM makes the operator's ServiceAccount and its binding from the
                // ClusterServiceVersion's `clusterPermissions`.
                Some("ServiceAccount" | "ClusterRoleBinding") if is_operators => {}
                _ => parts.prerequisites += &format!("---\n{document}\n"),
            }
        }
        Ok(parts)
    }
}

/// Writes the bundle and its prerequisites to `out`. `image` is the image's archive. Both outputs
/// name the image by its digest.
pub(crate) fn build(
    out: &Path,
    chart: &Path,
    image: &Path,
    arches: &[Arch],
    helm: &Path,
) -> Result {
    let digest = crate::image::digest(image)?;
    let rendered = Command::new(helm)
        .args(["template", "shimwright", "--namespace", NAMESPACE, "--set=openshift=true"])
        .arg(format!("--set=image.digest={digest}"))
        .arg(chart)
        .read()?;
    let parts = Parts::of(&rendered)?;
    let prerequisites = serde_saphyr::to_string(&namespace())? + &parts.prerequisites;
    write(&out.join("olm-prerequisites.yaml"), &prerequisites)?;

    let folder = out.join("bundle");
    write_folder(&folder, &parts, arches)?;
    Command::new("tar")
        .args(["--owner=0", "--group=0", "--numeric-owner", "--mtime=@0", "--sort=name"])
        .args(["--use-compress-program=gzip -n", "-cf"])
        .arg(out.join(format!("shimwright-{VERSION}-olm-bundle.tar.gz")))
        .arg("-C")
        .arg(out)
        .arg("bundle")
        .run()?;
    fs::remove_dir_all(&folder).map_err(at(&folder))
}

fn write(path: &Path, text: &str) -> Result {
    path.parent().map_or(Ok(()), fs::create_dir_all).map_err(at(path))?;
    fs::write(path, text).map_err(at(path))
}

fn write_folder(folder: &Path, parts: &Parts, arches: &[Arch]) -> Result {
    for crd in &parts.crds {
        let name = crd["metadata"]["name"].as_str().unwrap_or_default();
        write(&folder.join(format!("manifests/{name}.yaml")), &serde_saphyr::to_string(crd)?)?;
    }
    let version = serde_saphyr::to_string(&cluster_service_version(parts, arches))?;
    write(&folder.join("manifests/shimwright.clusterserviceversion.yaml"), &version)?;

    let mut metadata = json!({});
    let mut dockerfile = "FROM scratch\n".to_owned();
    for (key, value) in ANNOTATIONS {
        metadata["annotations"][key] = json!(value);
        dockerfile += &format!("LABEL {key}={value}\n");
    }
    dockerfile += "COPY manifests /manifests/\nCOPY metadata /metadata/\n";
    write(&folder.join("metadata/annotations.yaml"), &serde_saphyr::to_string(&metadata)?)?;
    write(&folder.join("Dockerfile"), &dockerfile)
}

/// Shimwright's namespace. Its empty node selector overrides the cluster's default one, which would
/// keep installers off nodes.
fn namespace() -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {
        "name": NAMESPACE,
        "labels": {
            "pod-security.kubernetes.io/enforce": "privileged",
            "security.openshift.io/scc.podSecurityLabelSync": "false",
        },
        "annotations": {"openshift.io/node-selector": ""},
    }})
}

fn cluster_service_version(parts: &Parts, arches: &[Arch]) -> Value {
    let Parts { crds, deployment, cluster_role, .. } = parts;
    let image = &deployment["spec"]["template"]["spec"]["containers"][0]["image"];
    let mut labels = json!({"operatorframework.io/os.linux": "supported"});
    for arch in arches {
        labels[format!("operatorframework.io/arch.{}", arch.name())] = json!("supported");
    }
    let mut annotations = json!({
        "containerImage": image,
        "olm.skipRange": format!("<{VERSION}"),
        "operatorframework.io/suggested-namespace": NAMESPACE,
        "operators.operatorframework.io/internal-objects": r#"["nodeinstallations.shimwright.dev"]"#,
    });
    for feature in FEATURES {
        annotations[format!("features.operators.openshift.io/{feature}")] = json!("false");
    }
    // Both kinds are cluster-scoped, so the operator has no namespaces to choose among.
    let modes = ["OwnNamespace", "SingleNamespace", "MultiNamespace", "AllNamespaces"]
        .map(|mode| json!({"type": mode, "supported": mode == "OwnNamespace"}));
    let owned = Vec::from_iter(crds.iter().map(describe_crd));
    let own_labels = &deployment["metadata"]["labels"];
    let strategy = json!({
        "clusterPermissions": [{"serviceAccountName": OPERATOR, "rules": cluster_role["rules"]}],
        "deployments": [{"name": OPERATOR, "label": own_labels, "spec": deployment["spec"]}],
    });
    let description = format!(
        "Puts container runtimes on nodes. A node is either changed and proven to work, or left as it was. \
         Before each install or upgrade, apply that release's `olm-prerequisites.yaml`. \
         Install into the namespace `{NAMESPACE}`."
    );
    json!({
        "apiVersion": "operators.coreos.com/v1alpha1",
        "kind": "ClusterServiceVersion",
        "metadata": {"name": format!("shimwright.v{VERSION}"), "labels": labels, "annotations": annotations},
        "spec": {
            "displayName": "Shimwright",
            "description": description,
            "provider": {"name": "Shimwright"},
            "version": VERSION,
            "minKubeVersion": "1.30.0",
            "installModes": modes,
            "customresourcedefinitions": {"owned": owned},
            "relatedImages": [{"name": "shimwright", "image": image}],
            "install": {"strategy": "deployment", "spec": strategy},
        },
    })
}

fn describe_crd(crd: &Value) -> Value {
    let kind = &crd["spec"]["names"]["kind"];
    let version = &crd["spec"]["versions"][0];
    json!({
        "name": crd["metadata"]["name"],
        "version": version["name"],
        "kind": kind,
        "displayName": kind,
        "description": version["schema"]["openAPIV3Schema"]["description"],
    })
}
