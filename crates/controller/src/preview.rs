//! What applying some manifests would do. Nothing is written.

pub(crate) mod impact;

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::jiff::Timestamp;
use kube::{Client, ResourceExt};
use shimwright_api::Manifest;
use shimwright_node_state::fleet::{self, Forecast};
use shimwright_runtime_class::{self as runtime_class, Write};

use self::impact::{Fleet, NodeImpact};
use crate::listing::{read_architectures, read_cluster};
use crate::reconcile::input::PlannerInput;
use crate::reconcile::observations::Observations;
use crate::settings::Settings;
use crate::watch::cluster::Cluster;
use crate::watch::holding_pods::{self, PodsBySelector};
use crate::write::evictable::Spared;

/// What applying one manifest would do.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Preview {
    /// What would happen on the nodes.
    pub nodes: Forecast,
    /// What would happen to RuntimeClasses, by name.
    pub classes: BTreeMap<String, ClassChange>,
    /// The spec that the cluster has now. `None` if the NodeRuntime is new.
    pub stored_spec: Option<serde_json::Value>,
    /// What the change would mean for each node that it touches.
    pub impacts: Vec<NodeImpact>,
}

/// What would become of a RuntimeClass.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it")]
pub enum ClassChange {
    Create,
    Adopt,
    Update,
    /// The handler changes, which takes a new object.
    Replace,
    Delete,
}

/// Says what applying each manifest would do. `namespace` is the operator's.
///
/// The architectures of Shimwright's image come from the operator's Lease, under its default name.
/// If that is missing, or the caller may not read it, no node is ruled out for its architecture.
///
/// # Errors
///
/// Fails if the API server does not list one of the kinds that the planner reads, or does not
/// answer for the Lease.
///
/// # Cancellation
///
/// Nothing is written, so the future can be dropped at any moment.
pub async fn preview(
    client: &Client,
    namespace: &str,
    manifests: &[Manifest],
) -> kube::Result<Vec<Preview>> {
    let cluster = read_cluster(client, namespace, |_| {}).await?;
    let architectures = read_architectures(client, namespace).await?;
    let selectors = BTreeSet::from_iter(
        manifests.iter().filter_map(|manifest| holding_pods::selector_of(&manifest.spec)),
    );
    let holding = holding_pods::list(client, selectors).await?;
    Ok(preview_on(&cluster, &architectures, namespace, &holding, manifests))
}

fn preview_on(
    cluster: &Cluster,
    architectures: &[String],
    namespace: &str,
    holding: &PodsBySelector,
    manifests: &[Manifest],
) -> Vec<Preview> {
    let observations = Observations::default();
    let mut input = PlannerInput::of(cluster, &observations, architectures, namespace);
    let positions: Vec<_> =
        manifests.iter().map(|manifest| apply(manifest, &mut input.runtimes)).collect();
    holding_pods::attach(&mut input.runtimes, holding);
    let classes = input.present_classes();
    let forecasts = fleet::forecast(&input.runtimes, &input.nodes, &classes, Timestamp::now());
    let applied = Fleet {
        runtimes: &input.runtimes,
        nodes: &input.nodes,
        classes: &classes,
        spared: Spared::of(&Settings::new(namespace, "preview")),
    };
    let describe = |(manifest, position): (&Manifest, usize)| Preview {
        nodes: forecasts[position].clone(),
        classes: class_changes(manifest, &input.classes),
        stored_spec: cluster.runtimes.get(manifest.name.as_str()).map(|stored| stored.spec.clone()),
        impacts: applied.impacts(&input.runtimes[position], &forecasts[position]),
    };
    manifests.iter().zip(positions).map(describe).collect()
}

/// Adds or replaces the manifest's runtime, as applying it would, and gives its position.
fn apply(manifest: &Manifest, runtimes: &mut Vec<fleet::Runtime>) -> usize {
    let mut new = fleet::Runtime::new(manifest.name.clone(), Ok(manifest.spec.clone()));
    let Some(position) = runtimes.iter().position(|runtime| runtime.name == new.name) else {
        runtimes.push(new);
        return runtimes.len() - 1;
    };
    let old = &mut runtimes[position];
    new.pin(old.pins());
    new.proven = old.proven.take();
    new.retry = old.retry.take();
    new.promote = old.promote.take();
    new.approvals = std::mem::take(&mut old.approvals);
    new.silenced = old.silenced.take();
    new.jobs.prepared_by = old.jobs.prepared_by.take();
    *old = new;
    position
}

fn class_changes(manifest: &Manifest, present: &[RuntimeClass]) -> BTreeMap<String, ClassChange> {
    let Manifest { name, spec, .. } = manifest;
    let wanted: Vec<_> = spec
        .classes
        .iter()
        .flat_map(|class| runtime_class::render(name, spec, class, class.handler()))
        .collect();
    let adopted: Vec<_> =
        spec.classes.iter().filter(|class| class.adopt).flat_map(|class| class.names()).collect();
    let is_own = |class: &RuntimeClass| {
        present.iter().any(|stored| {
            stored.name_any() == class.name_any()
                && runtime_class::owner(stored) == Some(name.as_str())
        })
    };
    let describe = |write| match write {
        Write::Create(class) => (class.name_any(), ClassChange::Create),
        Write::Update(class) if is_own(&class) => (class.name_any(), ClassChange::Update),
        Write::Update(class) => (class.name_any(), ClassChange::Adopt),
        Write::Delete(class) if wanted.iter().any(|other| other.name_any() == class.name_any()) => {
            (class.name_any(), ClassChange::Replace)
        }
        Write::Delete(class) => (class.name_any(), ClassChange::Delete),
    };
    runtime_class::plan(name, &wanted, present, &adopted).into_iter().map(describe).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::scripted::{Reply, Server};

    /// A Ready node that is named after its architecture.
    fn node(arch: &str) -> Value {
        json!({
            "metadata": {"name": arch, "labels": {"kubernetes.io/os": "linux", "kubernetes.io/arch": arch}},
            "status": {"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"kernelVersion": "6.1.0"}},
        })
    }

    /// The ineligible nodes of a cluster with two architectures. `lease` answers for the Lease.
    async fn ineligible(lease: fn() -> Reply) -> Vec<String> {
        let server = Server::new(move |call| {
            if call.path.ends_with("/namespaces/ours/leases/shimwright-operator") {
                return lease();
            }
            let is_for_nodes = call.path == "/api/v1/nodes";
            let items = if is_for_nodes { vec![node("amd64"), node("s390x")] } else { Vec::new() };
            Reply::Json(
                200,
                json!({"apiVersion": "v1", "kind": "List", "metadata": {}, "items": items}),
            )
        });
        let manifest = json!({
            "apiVersion": "shimwright.dev/v1alpha1", "kind": "NodeRuntime",
            "metadata": {"name": "vm"},
            "spec": {"classes": [{"name": "vm", "existing": {}}]},
        });
        let manifests = shimwright_api::parse_manifests(&manifest.to_string()).unwrap();
        let mut previews = preview(&server.client, "ours", &manifests).await.unwrap();
        previews.remove(0).nodes.ineligible.into_keys().collect()
    }

    #[tokio::test]
    async fn a_node_that_the_image_is_not_for_is_ineligible() {
        let lease = || {
            let annotations = json!({"shimwright.dev/architectures": "amd64,arm64"});
            Reply::Json(200, json!({"metadata": {"annotations": annotations}}))
        };
        assert_eq!(ineligible(lease).await, ["s390x"]);
    }

    #[tokio::test]
    async fn without_the_lease_no_architecture_is_ruled_out() {
        assert!(ineligible(|| Reply::failure(404, "NotFound")).await.is_empty());
        assert!(ineligible(|| Reply::failure(403, "Forbidden")).await.is_empty());
    }
}
