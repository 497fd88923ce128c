//! The operator's writes. Each is conditional on the object that it was planned from.

use std::fmt::Debug;
use std::time::Duration;

use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use k8s_openapi::api::rbac::v1::Role;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::runtime::events::{self, Recorder, Reporter};
use kube::runtime::watcher::Event;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;
use shimwright_api::{Name, NodeInstallation, ProbeAnswer};
use shimwright_node_state::fleet::Marks;
use shimwright_runtime_class as runtime_class;

use crate::Settings;
use crate::cluster::News;
use crate::installation::Installation;
use crate::objects::RawRuntime;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Writes that are made in order, up to the first that fails. Chains are independent.
pub(crate) type Chain = Vec<Write>;

pub(crate) enum Write {
    Finalizers(Box<RawRuntime>),
    Status(Box<RawRuntime>),
    /// Creates it, replaces it or, if it has no runtimes, deletes it.
    Installation(Box<NodeInstallation>),
    Marks {
        node: String,
        version: Option<String>,
        marks: Marks,
    },
    Class(Name, runtime_class::Write),
    Record(ControllerRevision),
    Forget(ControllerRevision),
    StartBuild(Box<Job>),
    EndBuild(Box<Job>),
    ProbeClass(runtime_class::Write),
    StartProbe(Box<Pod>),
    EndProbe(Box<Pod>),
    SecretRole(Box<Role>),
    /// Deletes one of the operator's own pods, for its Deployment to replace.
    MoveOperator(Box<Pod>),
    /// Replaces `spec.probes` of a node's NodeInstallation.
    Answers {
        node: String,
        version: Option<String>,
        answers: Vec<ProbeAnswer>,
    },
    Event(ObjectReference, events::Event),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum WriteError {
    #[error("the object has changed since it was read")]
    Stale,
    /// It has not been stored, and would not be if it were sent again as it is.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    TooManyRequests(String),
    #[error("{0}")]
    Failed(Box<kube::Error>),
    #[error("the API server did not answer in time")]
    TimedOut,
}

impl WriteError {
    /// Puts a deadline on a request, and sorts its failure.
    pub(crate) async fn in_time<T>(
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Self> {
        tokio::time::timeout(TIMEOUT, request).await.map_err(|_| Self::TimedOut)?.map_err(|error| {
            match error {
                kube::Error::Api(status) if matches!(status.code, 404 | 409) => Self::Stale,
                kube::Error::Api(status) if is_refusal(status.code, &status.message) => {
                    Self::Refused(status.message)
                }
                // A disruption budget names itself among the causes.
                kube::Error::Api(status) if status.code == 429 => {
                    let cause = status.details.and_then(|it| it.causes.into_iter().next());
                    Self::TooManyRequests(cause.map_or(status.message, |cause| cause.message))
                }
                other => Self::Failed(other.into()),
            }
        })
    }
}

/// The API server passes on etcd's limits, and a webhook that is down, as internal errors.
fn is_refusal(code: u16, message: &str) -> bool {
    let causes = ["request is too large", "larger than max", "failed calling webhook"];
    matches!(code, 400 | 403 | 413 | 422)
        || code == 500 && causes.iter().any(|cause| message.contains(cause))
}

impl Write {
    /// What is written, for the log.
    pub(crate) fn describe(&self) -> String {
        use runtime_class::Write::{Create, Delete, Update};

        match self {
            Self::Finalizers(it) => format!("finalizers of NodeRuntime {}", it.name_any()),
            Self::Status(it) => format!("status of NodeRuntime {}", it.name_any()),
            Self::Installation(it) => format!("NodeInstallation {}", it.name_any()),
            Self::Marks { node, .. } => format!("Node {node}"),
            Self::Class(runtime, Create(class) | Update(class) | Delete(class)) => {
                format!("RuntimeClass {} of {runtime}", class.name_any())
            }
            Self::Record(it) | Self::Forget(it) => format!("ControllerRevision {}", it.name_any()),
            Self::StartBuild(it) | Self::EndBuild(it) => format!("Job {}", it.name_any()),
            Self::ProbeClass(Create(class) | Update(class) | Delete(class)) => {
                format!("RuntimeClass {}", class.name_any())
            }
            Self::SecretRole(role) => format!("Role {}", role.name_any()),
            Self::StartProbe(pod) | Self::EndProbe(pod) | Self::MoveOperator(pod) => {
                format!("Pod {}", pod.name_any())
            }
            Self::Answers { node, .. } => format!("answers in NodeInstallation {node}"),
            Self::Event(_, it) => format!("Event {}", it.reason),
        }
    }
}

pub(crate) struct Writer {
    pub(crate) client: Client,
    pub(crate) namespace: String,
    reporter: Reporter,
}

impl Writer {
    pub(crate) fn new(client: Client, settings: &Settings) -> Self {
        let reporter = Reporter {
            controller: "shimwright-operator".to_owned(),
            instance: Some(settings.identity.clone()),
        };
        Self { reporter, client, namespace: settings.namespace.clone() }
    }

    pub(crate) async fn send(&self, write: &Write) -> Result<Option<News>, WriteError> {
        WriteError::in_time(self.request(write)).await
    }

    async fn request(&self, write: &Write) -> kube::Result<Option<News>> {
        use runtime_class::Write::{Create, Delete, Update};

        let (client, post, patch) =
            (self.client.clone(), PostParams::default(), PatchParams::default());
        Ok(Some(match write {
            Write::Finalizers(runtime) => {
                let metadata = json!({"resourceVersion": runtime.resource_version(), "finalizers": runtime.finalizers()});
                let body = Patch::Merge(json!({"metadata": metadata}));
                News::Runtime(Event::Apply(
                    Api::all(client).patch(&runtime.name_any(), &patch, &body).await?,
                ))
            }
            Write::Status(runtime) => News::Runtime(Event::Apply(
                Api::all(client).replace_status(&runtime.name_any(), &post, &**runtime).await?,
            )),
            Write::Marks { node, version, marks } => News::Node(Event::Apply(
                Api::all(client)
                    .patch(node, &patch, &Patch::Merge(node_patch(version.as_deref(), marks)))
                    .await?,
            )),
            Write::Installation(object) => {
                let installation = Installation::from((**object).clone());
                News::Installation(if object.spec.runtimes.is_empty() {
                    delete(Api::all(client), &installation).await?
                } else {
                    store(Api::all(client), &installation).await?
                })
            }
            Write::Answers { node, version, answers } => {
                let answers = Some(answers).filter(|answers| !answers.is_empty());
                let body =
                    json!({"metadata": {"resourceVersion": version}, "spec": {"probes": answers}});
                let stored = Api::all(client).patch(node, &patch, &Patch::Merge(body)).await?;
                News::Installation(Event::Apply(stored))
            }
            Write::Class(_, write) | Write::ProbeClass(write) => News::Class(match write {
                Create(class) | Update(class) => store(Api::all(client), class).await?,
                Delete(class) => delete(Api::all(client), class).await?,
            }),
            Write::StartProbe(pod) => News::ProbePod(
                store(Api::namespaced(client, &self.namespace), &**pod).await?.into(),
            ),
            Write::EndProbe(pod) => {
                // Its status changes as it ends, which is no reason to keep it.
                let mut any_version = (**pod).clone();
                any_version.metadata.resource_version = None;
                delete(Api::namespaced(client, &self.namespace), &any_version).await?;
                News::ProbePod(Event::Delete((**pod).clone()).into())
            }
            Write::SecretRole(role) => News::SecretRole(
                store(Api::namespaced(client, &self.namespace), &**role).await?.into(),
            ),
            Write::MoveOperator(pod) => {
                delete(Api::namespaced(client, &self.namespace), &**pod).await?;
                // It counts as one that is not ready until its successor can be seen.
                let ending = Pod { status: None, ..(**pod).clone() };
                News::OperatorPod(Event::Apply(ending).into())
            }
            Write::Record(it) => {
                News::Revision(store(Api::namespaced(client, &self.namespace), it).await?)
            }
            Write::Forget(it) => {
                News::Revision(delete(Api::namespaced(client, &self.namespace), it).await?)
            }
            Write::StartBuild(it) => {
                News::Job(store(Api::namespaced(client, &self.namespace), &**it).await?.into())
            }
            Write::EndBuild(it) => {
                News::Job(delete(Api::namespaced(client, &self.namespace), &**it).await?.into())
            }
            Write::Event(about, event) => {
                // A recorder that is kept counts all Events of one reason as repeats of the first.
                let recorder = Recorder::new(client, self.reporter.clone());
                return recorder.publish(event, about).await.map(|()| None);
            }
        }))
    }
}

/// The body of a merge patch.
pub(crate) fn node_patch(version: Option<&str>, marks: &Marks) -> serde_json::Value {
    let mut body = json!({
        "metadata": {"resourceVersion": version, "labels": marks.labels, "annotations": marks.annotations},
    });
    if let Some(unschedulable) = marks.unschedulable {
        body["spec"]["unschedulable"] = json!(unschedulable);
    }
    if let Some(taints) = &marks.taints {
        body["spec"]["taints"] = json!(taints);
    }
    body
}

async fn store<K>(api: Api<K>, object: &K) -> kube::Result<Event<K>>
where
    K: Resource + Clone + Debug + DeserializeOwned + serde::Serialize,
{
    let params = PostParams::default();
    let stored = match object.resource_version() {
        Some(_) => api.replace(&object.name_any(), &params, object).await,
        None => api.create(&params, object).await,
    };
    stored.map(Event::Apply)
}

async fn delete<K>(api: Api<K>, object: &K) -> kube::Result<Event<K>>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    let preconditions =
        Preconditions { resource_version: object.resource_version(), uid: object.uid() };
    // By default, a Job would leave its pods behind.
    api.delete(&object.name_any(), &DeleteParams::background().preconditions(preconditions))
        .await?;
    Ok(Event::Delete(object.clone()))
}
