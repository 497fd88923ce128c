//! What applying some manifests would do. It only reads.

use std::collections::BTreeMap;
use std::fmt::Debug;

use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use kube::runtime::watcher::Event;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use shimwright_api::{Manifest, labels};
use shimwright_node_state::fleet::{self, Forecast};
use shimwright_runtime_class::{self as runtime_class, Write};

use crate::cluster::{Cluster, News, PAGE};

/// What applying one manifest would do.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Preview {
    /// On the nodes.
    pub nodes: Forecast,
    /// To RuntimeClasses, by name.
    pub classes: BTreeMap<String, ClassChange>,
}

/// What would become of a RuntimeClass.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it")]
pub enum ClassChange {
    Create,
    Adopt,
    Update,
    /// Its handler changes, which takes a new object.
    Replace,
    Delete,
}

/// One for each manifest. `namespace` is the operator's.
pub async fn preview(
    client: &Client,
    namespace: &str,
    manifests: &[Manifest],
) -> kube::Result<Vec<Preview>> {
    let (all, ours) = (ListParams::default, ListParams::default().labels(labels::RUNTIME));
    let mut cluster = Cluster::default();
    cluster.list(Api::all(client.clone()), all(), News::Runtime).await?;
    cluster.list(Api::all(client.clone()), all(), News::Node).await?;
    cluster.list(Api::all(client.clone()), all(), News::Installation).await?;
    cluster.list(Api::all(client.clone()), all(), News::Class).await?;
    cluster.list(Api::namespaced(client.clone(), namespace), ours, News::Revision).await?;
    Ok(cluster.preview(manifests))
}

impl Cluster {
    async fn list<K>(
        &mut self,
        api: Api<K>,
        params: ListParams,
        wrap: fn(Event<K>) -> News,
    ) -> kube::Result<()>
    where
        K: Resource + Clone + Debug + DeserializeOwned,
    {
        let mut params = params.limit(PAGE);
        loop {
            let page = api.list(&params).await?;
            page.items.into_iter().for_each(|it| _ = self.observe(wrap(Event::Apply(it))));
            params.continue_token = page.metadata.continue_.filter(|it| !it.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    fn preview(&self, manifests: &[Manifest]) -> Vec<Preview> {
        let mut runtimes = self.runtimes_for_planning();
        let mut place = |manifest: &Manifest| {
            let mut new = fleet::Runtime::new(manifest.name.clone(), Ok(manifest.spec.clone()));
            let Some(index) = runtimes.iter().position(|it| it.name == new.name) else {
                runtimes.push(new);
                return runtimes.len() - 1;
            };
            let old = &mut runtimes[index];
            new.pin(old.pins());
            (new.proven, new.retry) = (old.proven.take(), old.retry.take());
            new.silenced = old.silenced.take();
            *old = new;
            index
        };
        let indices: Vec<_> = manifests.iter().map(&mut place).collect();
        let nodes: Vec<_> = (self.nodes.values())
            .map(|node| {
                let mut planned = node.for_planning();
                if let Some(found) = self.installations.get(planned.name)
                    && node.owns(&found.object)
                {
                    (planned.installation, planned.unreadable) =
                        (Some(&found.object), &found.unreadable);
                }
                planned
            })
            .collect();
        let classes = self.classes_for_planning();
        let present: Vec<_> = classes.iter().map(crate::reconcile::for_planning).collect();
        let forecasts = fleet::forecast(&runtimes, &nodes, &present, Timestamp::now());
        let describe = |(manifest, index): (&Manifest, usize)| Preview {
            nodes: forecasts[index].clone(),
            classes: class_changes(manifest, &classes),
        };
        manifests.iter().zip(indices).map(describe).collect()
    }
}

fn class_changes(manifest: &Manifest, present: &[RuntimeClass]) -> BTreeMap<String, ClassChange> {
    let Manifest { name, spec, .. } = manifest;
    let wanted: Vec<_> = spec
        .classes
        .iter()
        .flat_map(|it| runtime_class::render(name, spec, it, it.handler()))
        .collect();
    let adopted: Vec<_> =
        spec.classes.iter().filter(|it| it.adopt).flat_map(|it| it.names()).collect();
    let is_own = |class: &RuntimeClass| {
        present.iter().any(|it| {
            it.name_any() == class.name_any() && runtime_class::owner(it) == Some(name.as_str())
        })
    };
    let describe = |write| match write {
        Write::Create(class) => (class.name_any(), ClassChange::Create),
        Write::Update(class) if is_own(&class) => (class.name_any(), ClassChange::Update),
        Write::Update(class) => (class.name_any(), ClassChange::Adopt),
        Write::Delete(class) if wanted.iter().any(|it| it.name_any() == class.name_any()) => {
            (class.name_any(), ClassChange::Replace)
        }
        Write::Delete(class) => (class.name_any(), ClassChange::Delete),
    };
    runtime_class::plan(name, &wanted, present, &adopted).into_iter().map(describe).collect()
}
