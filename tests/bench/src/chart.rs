//! The chart in a lab that starts no pod: its objects, its operator's account, and the proof that
//! its policies are in force.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Node;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::config::Kubeconfig;
use kube::{Api, Client};
use serde_json::json;
use shimwright_api::{NodeInstallation, NodeInstallationSpec, NodeInstallationStatus};
use shimwright_lab::{Lab, NAMESPACE, Run};

use crate::error::Result;
use crate::installers;
use crate::product::Product;

const OPERATOR: &str = "shimwright-operator";

/// What the chart gives the operator's pod.
pub(crate) struct OperatorPod {
    /// A kubeconfig with a token of the pod's ServiceAccount.
    pub(crate) kubeconfig: PathBuf,
    pub(crate) args: Vec<String>,
}

/// Installs the chart with its default values.
pub(crate) fn install(lab: &Lab, product: &Product) -> Result<OperatorPod> {
    lab.helm(&["install", "shimwright", "--namespace", NAMESPACE, "--create-namespace"])
        .arg(product.chart())
        .run()?;
    lab.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).run()?;
    let deployment = lab.get(&["deployment", OPERATOR, "--namespace", NAMESPACE])?;
    let args = deployment["spec"]["template"]["spec"]["containers"][0]["args"].clone();

    let token = lab
        .kubectl(&["create", "token", OPERATOR, "--namespace", NAMESPACE, "--duration=24h"])
        .read()?;
    let clusters = Kubeconfig::read_from(lab.join()?)?.clusters;
    let cluster = &clusters.first().ok_or("the lab's kubeconfig has no cluster")?.name;
    let context = json!({"cluster": cluster, "user": OPERATOR, "namespace": NAMESPACE});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": clusters,
        "users": [{"name": OPERATOR, "user": {"token": token.trim()}}],
        "contexts": [{"name": OPERATOR, "context": context}],
        "current-context": OPERATOR,
    });
    let kubeconfig = lab.dir().join("operator.conf");
    std::fs::write(&kubeconfig, config.to_string())?;
    Ok(OperatorPod { kubeconfig, args: serde_json::from_value(args)? })
}

/// Waits until the policies refuse one write of the operator's and one of an installer's. `node`
/// exists, and is left as it was.
pub(crate) async fn prove_policies(admin: &Client, operator: &Client, node: &str) -> Result {
    let nodes = Api::<Node>::all(operator.clone());
    let foreign_label = Patch::Merge(json!({"metadata": {"labels": {"kubernetes.io/os": "none"}}}));
    until_refused("may not change a label that someone else has set", async || {
        Ok(nodes.patch(node, &PatchParams::default().dry_run(), &foreign_label).await.map(drop)?)
    })
    .await?;

    let installations = Api::<NodeInstallation>::all(operator.clone());
    let empty = NodeInstallation::new(node, NodeInstallationSpec::new(Vec::new()));
    installations.create(&PostParams::default(), &empty).await?;
    let status = NodeInstallationStatus::default();
    until_refused("may report only on its own node", async || {
        installers::send_from(admin, "another-node", node, &status).await
    })
    .await?;
    installations.delete(node, &DeleteParams::default()).await?;
    Ok(())
}

/// Repeats a write until it is refused with `message`. The API server takes a moment to load a new
/// policy.
async fn until_refused(message: &str, write: impl AsyncFn() -> Result) -> Result {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        let answer = write().await.map_err(|error| error.to_string());
        if answer.as_ref().is_err_and(|error| error.contains(message)) {
            return Ok(());
        }
        if Instant::now() > deadline {
            return Err(format!("no policy says {message:?}; the answer is {answer:?}").into());
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
