//! The operator's view of the cluster.

use std::fmt::Debug;

use futures::stream::{BoxStream, Stream, StreamExt, select_all};
use k8s_openapi::api::node::v1::RuntimeClass;
use kube::runtime::watcher::Event;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use shimwright_api::NodeInstallation;

use crate::cache::Cache;
use crate::objects::{RawRuntime, SlimNode};

#[derive(Debug, Default)]
pub(crate) struct Cluster {
    pub(crate) runtimes: Cache<RawRuntime>,
    pub(crate) nodes: Cache<SlimNode>,
    pub(crate) installations: Cache<NodeInstallation>,
    pub(crate) classes: Cache<RuntimeClass>,
}

/// News of an object, from a watch or from our own write.
pub(crate) enum News {
    Runtime(Event<RawRuntime>),
    Node(Event<SlimNode>),
    Installation(Event<NodeInstallation>),
    Class(Event<RuntimeClass>),
}

impl Cluster {
    pub(crate) fn is_synced(&self) -> bool {
        self.runtimes.is_synced()
            && self.nodes.is_synced()
            && self.installations.is_synced()
            && self.classes.is_synced()
    }

    /// Says whether to plan again.
    pub(crate) fn observe(&mut self, news: News) -> bool {
        match news {
            News::Runtime(event) => self.runtimes.observe(event),
            News::Node(event) => self.nodes.observe(event),
            News::Installation(event) => self.installations.observe(event),
            News::Class(event) => self.classes.observe(event),
        }
    }
}

/// News of all four kinds. It never ends: a broken watch is started again.
pub(crate) fn watch(client: &Client) -> impl Stream<Item = News> + Unpin + use<> {
    select_all([
        watch_kind(client, News::Runtime),
        watch_kind(client, News::Node),
        watch_kind(client, News::Installation),
        watch_kind(client, News::Class),
    ])
}

fn watch_kind<K>(client: &Client, wrap: fn(Event<K>) -> News) -> BoxStream<'static, News>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let events =
        watcher(Api::<K>::all(client.clone()), watcher::Config::default()).default_backoff();
    let news = events.filter_map(move |result| {
        let logged = result
            .inspect_err(|error| tracing::warn!(kind = %K::kind(&()), %error, "cannot watch"));
        std::future::ready(logged.ok().map(wrap))
    });
    news.boxed()
}
