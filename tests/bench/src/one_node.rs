//! A cluster of one real node, with the chart installed and the installer running.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::wait::await_condition;
use kube::{Api, Client};
use serde_json::{Value, json};
use shimwright_api::NodeRuntime;
use shimwright_lab::{BUSYBOX_IMAGE, Containerd, Driver, Lab, Node, NodeSpec, Run};
use tokio::time::timeout;

use crate::cluster;
use crate::error::Result;
use crate::product::Product;

pub(crate) const CONTAINERD: Containerd = Containerd::V2_1;
const PATIENCE: Duration = Duration::from_mins(5);

pub(crate) struct OneNode<'lab> {
    pub(crate) lab: &'lab Lab,
    pub(crate) node: Node<'lab>,
    client: Client,
}

impl<'lab> OneNode<'lab> {
    /// Boots the node, and installs the chart with these further flags of Helm's.
    pub(crate) async fn start(lab: &'lab Lab, product: &Product, flags: &[&str]) -> Result<Self> {
        let spec = NodeSpec::new("node", CONTAINERD, Driver::Cgroupfs);
        let node = lab.add_nodes(vec![spec])?.remove(0);
        lab.chart_command(&product.chart(), &product.image)?.args(flags).run()?;
        let cluster = Self { lab, node, client: cluster::connect(lab).await? };
        // The installer runs only on a node that has a runtime. This one changes nothing there.
        let anchor = runtime("runc", json!({"classes": [{"name": "runc", "existing": {}}]}));
        cluster.apply(&[anchor]).await?;
        Ok(cluster)
    }

    /// Applies NodeRuntimes, and waits until all are Ready. This starts no kubectl, whose own time
    /// would hide a part of the difference between a timing and its floor.
    pub(crate) async fn apply(&self, runtimes: &[Value]) -> Result {
        let api = Api::<NodeRuntime>::all(self.client.clone());
        let mut applied = Vec::new();
        for runtime in runtimes {
            let name = runtime["metadata"]["name"].as_str().unwrap_or_default();
            let stored =
                api.patch(name, &PatchParams::apply("bench"), &Patch::Apply(runtime)).await?;
            applied.push((name, stored.metadata.generation.unwrap_or_default()));
        }
        for (name, generation) in applied {
            let ready = cluster::ready(&self.client, name, generation - 1);
            let Ok(result) = timeout(PATIENCE, ready).await else {
                let status = self.lab.get(&["noderuntime", name])?["status"].take();
                return Err(format!("{name} is not Ready after {PATIENCE:?}: {status}").into());
            };
            result?;
        }
        Ok(())
    }

    /// Creates pods, and waits until all are Ready. They have no volume, not even a token's, since
    /// the kubelet's wait for one would raise the floor.
    pub(crate) async fn start_pods(&self, names: &[&str], class: Option<&str>) -> Result {
        let api = Api::<Pod>::namespaced(self.client.clone(), "default");
        // The shell ends at SIGTERM, so a deletion does not take the whole grace period.
        let command = ["/bin/sh", "-c", "trap 'exit 0' TERM; sleep 2147483647 & wait"];
        let spec = json!({
            "runtimeClassName": class,
            "automountServiceAccountToken": false,
            "containers": [{"name": "main", "image": BUSYBOX_IMAGE, "command": command}],
        });
        for name in names {
            let pod = serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec}))?;
            api.create(&PostParams::default(), &pod).await?;
        }
        for name in names {
            timeout(PATIENCE, await_condition(api.clone(), name, is_ready))
                .await
                .map_err(|_| format!("the pod {name} is not Ready after {PATIENCE:?}"))??;
        }
        Ok(())
    }

    /// A NodeRuntime of crun, with one class. Each name and `release` has a binary of its own, so
    /// the node has neither a download nor a revision to go back to.
    pub(crate) fn crun(&self, name: &str, release: &str) -> Result<Value> {
        let file = format!("{name}-{release}");
        let binary = [self.lab.crun()?.as_slice(), file.as_bytes()].concat();
        let served = self.lab.serve(&file, &binary)?;
        let spec = json!({
            "artifacts": [{"url": served.url, "digest": served.digest, "to": "crun"}],
            "classes": [{"name": name, "ociRuntime": {"path": "crun"}}],
        });
        Ok(runtime(name, spec))
    }
}

/// The manifest of a NodeRuntime.
pub(crate) fn runtime(name: &str, spec: Value) -> Value {
    json!({
        "apiVersion": "shimwright.dev/v1alpha1",
        "kind": "NodeRuntime",
        "metadata": {"name": name},
        "spec": spec,
    })
}

fn is_ready(pod: Option<&Pod>) -> bool {
    let conditions = pod.and_then(|pod| pod.status.as_ref()?.conditions.as_ref());
    let mut conditions = conditions.into_iter().flatten();
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
