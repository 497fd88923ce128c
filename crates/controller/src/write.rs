//! The operator's writes. Each is conditional on the object that it was planned from.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use k8s_openapi::api::node::v1::RuntimeClass;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::runtime::watcher::Event;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;
use shimwright_api::{Name, NodeInstallation};
use shimwright_runtime_class as runtime_class;

use crate::cluster::News;
use crate::objects::{RawRuntime, SlimNode};

const TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) enum Write {
    Finalizers(RawRuntime),
    Status(RawRuntime),
    /// Creates it, replaces it or, if it has no runtimes, deletes it.
    Installation(NodeInstallation),
    Labels(SlimNode, BTreeMap<String, Option<&'static str>>),
    Class(Name, runtime_class::Write),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum WriteError {
    #[error("the object has changed since it was read")]
    Stale,
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Failed(Box<kube::Error>),
    #[error("the API server did not answer in {} s", TIMEOUT.as_secs())]
    TimedOut,
}

impl Write {
    /// What is written, for the log.
    pub(crate) fn describe(&self) -> String {
        use runtime_class::Write::{Create, Delete, Update};

        match self {
            Self::Finalizers(it) => format!("finalizers of NodeRuntime {}", it.name_any()),
            Self::Status(it) => format!("status of NodeRuntime {}", it.name_any()),
            Self::Installation(it) => format!("NodeInstallation {}", it.name_any()),
            Self::Labels(it, _) => format!("labels of Node {}", it.name_any()),
            Self::Class(_, Create(it) | Update(it) | Delete(it)) => {
                format!("RuntimeClass {}", it.name_any())
            }
        }
    }

    pub(crate) async fn send(&self, client: &Client) -> Result<News, WriteError> {
        match tokio::time::timeout(TIMEOUT, self.request(client.clone())).await {
            Ok(Ok(news)) => Ok(news),
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => {
                Err(WriteError::Stale)
            }
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 400 | 403 | 422) => {
                Err(WriteError::Refused(status.message))
            }
            Ok(Err(error)) => Err(WriteError::Failed(error.into())),
            Err(_) => Err(WriteError::TimedOut),
        }
    }

    async fn request(&self, client: Client) -> kube::Result<News> {
        let (post, patch) = (PostParams::default(), PatchParams::default());
        Ok(match self {
            Self::Finalizers(runtime) => {
                let metadata = json!({"resourceVersion": runtime.resource_version(), "finalizers": runtime.finalizers()});
                let body = Patch::Merge(json!({"metadata": metadata}));
                News::Runtime(Event::Apply(
                    Api::all(client).patch(&runtime.name_any(), &patch, &body).await?,
                ))
            }
            Self::Status(runtime) => News::Runtime(Event::Apply(
                Api::all(client).replace_status(&runtime.name_any(), &post, runtime).await?,
            )),
            // Not conditional on the version, which every heartbeat moves.
            Self::Labels(node, labels) => {
                let body = Patch::Merge(json!({"metadata": {"uid": node.uid(), "labels": labels}}));
                News::Node(Event::Apply(
                    Api::all(client).patch(&node.name_any(), &patch, &body).await?,
                ))
            }
            Self::Installation(it) if it.spec.runtimes.is_empty() => {
                News::Installation(delete(client, it).await?)
            }
            Self::Installation(it) => News::Installation(store(client, it).await?),
            Self::Class(_, runtime_class::Write::Delete(it)) => {
                News::Class(delete(client, it).await?)
            }
            Self::Class(_, runtime_class::Write::Create(it) | runtime_class::Write::Update(it)) => {
                News::Class(store::<RuntimeClass>(client, it).await?)
            }
        })
    }
}

async fn store<K>(client: Client, object: &K) -> kube::Result<Event<K>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + serde::Serialize,
{
    let (api, params) = (Api::<K>::all(client), PostParams::default());
    let stored = match object.resource_version() {
        Some(_) => api.replace(&object.name_any(), &params, object).await,
        None => api.create(&params, object).await,
    };
    stored.map(Event::Apply)
}

async fn delete<K>(client: Client, object: &K) -> kube::Result<Event<K>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let preconditions =
        Preconditions { resource_version: object.resource_version(), uid: object.uid() };
    let params = DeleteParams::default().preconditions(preconditions);
    Api::<K>::all(client).delete(&object.name_any(), &params).await?;
    Ok(Event::Delete(object.clone()))
}
