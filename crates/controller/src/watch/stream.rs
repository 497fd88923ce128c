//! The watches of every kind, merged into one stream.

use std::fmt::Debug;

use futures::stream::{BoxStream, Stream, StreamExt, select_all};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use shimwright_api::labels;

use crate::settings::Settings;
use crate::watch::cluster::WatchEvent;

/// The most objects in one page of a list. A page is held whole, as text and parsed, before its
/// objects are trimmed.
pub(crate) const PAGE: u32 = 100;
/// The same for NodeInstallations, each of which holds the payloads of all its node's runtimes.
const INSTALLATIONS_PAGE: u32 = 25;
const POD_WARNINGS: &str = "type=Warning,involvedObject.kind=Pod";

/// A watch has failed, and the cause has been logged. The watch is started again.
pub(crate) struct WatchFailed;

/// The events of every kind. The stream never ends.
pub(crate) fn watch_all(
    client: &Client,
    settings: &Settings,
) -> impl Stream<Item = Result<WatchEvent, WatchFailed>> + Unpin + use<> {
    let client = shimwright_lists::patient(client);
    let namespace = settings.namespace.as_str();
    // Lists are paged and not streamed. kube starts a streamed list from any cached version, and a
    // new leader must see every write.
    let all = || watcher::Config::default().page_size(PAGE);
    let ours = || all().labels(labels::RUNTIME);
    let operator_pods = format!(
        "app.kubernetes.io/name={},app.kubernetes.io/component=operator",
        settings.names.app
    );
    let pods = || Api::namespaced(client.clone(), namespace);
    let mut kinds = select_all([
        watch_kind(Api::all(client.clone()), all(), WatchEvent::Runtime),
        watch_kind(Api::all(client.clone()), all(), WatchEvent::Node),
        watch_kind(
            Api::all(client.clone()),
            all().page_size(INSTALLATIONS_PAGE),
            WatchEvent::Installation,
        ),
        watch_kind(Api::all(client.clone()), all(), WatchEvent::Class),
        watch_kind(Api::namespaced(client.clone(), namespace), ours(), WatchEvent::Revision),
        watch_kind(
            Api::namespaced(client.clone(), namespace),
            all().labels(labels::SPEC_OF),
            WatchEvent::Spec,
        ),
        watch_kind(Api::namespaced(client.clone(), namespace), ours(), |event| {
            WatchEvent::Job(event.into())
        }),
        watch_kind(pods(), ours(), |event| WatchEvent::BuildPod(event.into())),
        watch_kind(pods(), all().labels(labels::PROBE), |event| WatchEvent::ProbePod(event.into())),
        watch_kind(
            Api::namespaced(client.clone(), namespace),
            all().fields(POD_WARNINGS),
            |event| WatchEvent::PodWarning(event.into()),
        ),
        watch_kind(pods(), all().labels(&operator_pods), |event| {
            WatchEvent::OperatorPod(event.into())
        }),
    ]);
    if let Some(name) = &settings.secret_role {
        let roles = Api::namespaced(client.clone(), namespace);
        let by_name = all().fields(&format!("metadata.name={name}"));
        kinds.push(watch_kind(roles, by_name, |event| WatchEvent::SecretRole(event.into())));
    }
    kinds
}

fn watch_kind<K>(
    api: Api<K>,
    config: watcher::Config,
    wrap: fn(Event<K>) -> WatchEvent,
) -> BoxStream<'static, Result<WatchEvent, WatchFailed>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let events = shimwright_lists::watch(api, config).map(move |result| {
        result.map(wrap).map_err(|error| {
            tracing::warn!(kind = %K::kind(&()), %error, "cannot watch");
            WatchFailed
        })
    });
    events.boxed()
}
