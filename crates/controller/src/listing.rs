//! Reads the cluster once, with no watch, for a preview or a survey.

use std::fmt::Debug;

use k8s_openapi::api::coordination::v1::Lease;
use kube::api::ListParams;
use kube::runtime::watcher::Event;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use shimwright_api::labels;

use crate::election::lease::image_architectures;
use crate::settings::Names;
use crate::watch::cluster::{Cluster, WatchEvent};
use crate::watch::installation::Installation;
use crate::watch::stream::PAGE;

/// Lists the runtimes, the nodes, and what the planner knows of their past. `on_installation`
/// sees each NodeInstallation whole, before the cache trims it.
pub(crate) async fn read_cluster(
    client: &Client,
    namespace: &str,
    mut on_installation: impl FnMut(&Installation),
) -> kube::Result<Cluster> {
    let all = ListParams::default;
    let ours = all().labels(labels::RUNTIME);
    let mut cluster = Cluster::default();
    list(&mut cluster, Api::all(client.clone()), all(), WatchEvent::Runtime).await?;
    list(&mut cluster, Api::all(client.clone()), all(), WatchEvent::Node).await?;
    let wrap_installation = |event: Event<Installation>| {
        if let Event::Apply(installation) = &event {
            on_installation(installation);
        }
        WatchEvent::Installation(event)
    };
    list(&mut cluster, Api::all(client.clone()), all(), wrap_installation).await?;
    list(&mut cluster, Api::all(client.clone()), all(), WatchEvent::Class).await?;
    list(&mut cluster, Api::namespaced(client.clone(), namespace), ours, WatchEvent::Revision)
        .await?;
    Ok(cluster)
}

pub(crate) async fn read_architectures(
    client: &Client,
    namespace: &str,
) -> kube::Result<Vec<String>> {
    let leases = Api::<Lease>::namespaced(client.clone(), namespace);
    match leases.get(&Names::default().lease).await {
        Ok(lease) => Ok(image_architectures(&lease)),
        Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

/// Puts every object of one kind into the cache.
pub(crate) async fn list<K>(
    cluster: &mut Cluster,
    api: Api<K>,
    params: ListParams,
    mut wrap: impl FnMut(Event<K>) -> WatchEvent,
) -> kube::Result<()>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    let observe = |object: K| {
        cluster.observe(wrap(Event::Apply(object)));
    };
    shimwright_lists::for_each(&api, params.limit(PAGE), observe).await
}
