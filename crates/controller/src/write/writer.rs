//! Sends the operator's writes to the API server.

use std::fmt::Debug;

use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::runtime::events::{Recorder, Reporter};
use kube::runtime::watcher::Event;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;
use shimwright_runtime_class as runtime_class;

use crate::error::RequestError;
use crate::settings::Settings;
use crate::watch::cluster::WatchEvent;
use crate::watch::installation::Installation;
use crate::watch::spec_object::SpecObject;
use crate::write::request::{Write, node_patch};

pub(crate) struct Writer {
    pub(crate) client: Client,
    namespace: String,
    reporter: Reporter,
    post: PostParams,
    patch: PatchParams,
}

impl Writer {
    pub(crate) fn new(client: Client, settings: &Settings) -> Self {
        let reporter = Reporter {
            controller: settings.names.reporter.clone(),
            instance: Some(settings.identity.clone()),
        };
        let field_manager = &settings.names.field_manager;
        Self {
            reporter,
            client,
            namespace: settings.namespace.clone(),
            post: PostParams { field_manager: field_manager.clone(), ..PostParams::default() },
            patch: PatchParams { field_manager: field_manager.clone(), ..PatchParams::default() },
        }
    }

    pub(crate) async fn send(&self, write: &Write) -> Result<Option<WatchEvent>, RequestError> {
        RequestError::in_time(self.request(write)).await
    }

    async fn request(&self, write: &Write) -> kube::Result<Option<WatchEvent>> {
        use runtime_class::Write::{Create, Delete, Update};

        let client = self.client.clone();
        let post = &self.post;
        Ok(Some(match write {
            Write::Finalizers(runtime) => {
                let metadata = json!({"resourceVersion": runtime.resource_version(), "finalizers": runtime.finalizers()});
                let body = Patch::Merge(json!({"metadata": metadata}));
                WatchEvent::Runtime(Event::Apply(
                    Api::all(client).patch(&runtime.name_any(), &self.patch, &body).await?,
                ))
            }
            Write::Status(runtime) => WatchEvent::Runtime(Event::Apply(
                Api::all(client).replace_status(&runtime.name_any(), post, &**runtime).await?,
            )),
            Write::Node { node, version, patch } => WatchEvent::Node(Event::Apply(
                Api::all(client)
                    .patch(node, &self.patch, &Patch::Merge(node_patch(version.as_deref(), patch)))
                    .await?,
            )),
            Write::Installation(object) => {
                let installation = Installation::from((**object).clone());
                WatchEvent::Installation(if object.spec.runtimes.is_empty() {
                    delete(Api::all(client), &installation).await?
                } else {
                    store(post, Api::all(client), &installation).await?
                })
            }
            Write::Answers { node, version, answers } => {
                let answers = Some(answers).filter(|answers| !answers.is_empty());
                let body =
                    json!({"metadata": {"resourceVersion": version}, "spec": {"probes": answers}});
                let stored = Api::all(client).patch(node, &self.patch, &Patch::Merge(body)).await?;
                WatchEvent::Installation(Event::Apply(stored))
            }
            Write::Class(_, write) | Write::ProbeClass(write) => WatchEvent::Class(match write {
                Create(class) | Update(class) => store(post, Api::all(client), class).await?,
                Delete(class) => delete(Api::all(client), class).await?,
            }),
            Write::StartProbe(pod) => WatchEvent::ProbePod(
                store(post, Api::namespaced(client, &self.namespace), &**pod).await?.into(),
            ),
            Write::EndProbe(pod) => {
                // The deletion is not conditional on the Pod's version, which changes with its
                // status as it ends.
                let mut any_version = (**pod).clone();
                any_version.metadata.resource_version = None;
                delete(Api::namespaced(client, &self.namespace), &any_version).await?;
                WatchEvent::ProbePod(Event::Delete((**pod).clone()).into())
            }
            Write::SecretRole(role) => WatchEvent::SecretRole(
                store(post, Api::namespaced(client, &self.namespace), &**role).await?.into(),
            ),
            Write::MoveOperator(pod) => {
                delete(Api::namespaced(client, &self.namespace), &**pod).await?;
                // The pod counts as not ready until its successor can be seen, so no other is moved
                // meanwhile.
                let ending = Pod { status: None, ..(**pod).clone() };
                WatchEvent::OperatorPod(Event::Apply(ending).into())
            }
            Write::Record(revision) => WatchEvent::Revision(
                store(post, Api::namespaced(client, &self.namespace), revision).await?,
            ),
            Write::Forget(revision) => WatchEvent::Revision(
                delete(Api::namespaced(client, &self.namespace), revision).await?,
            ),
            Write::StoreSpec(revision) => {
                let api = Api::<ControllerRevision>::namespaced(client, &self.namespace);
                let ControllerRevision { metadata, .. } = api.create(post, revision).await?;
                WatchEvent::Spec(Event::Apply(SpecObject { metadata }))
            }
            Write::DropSpec(object) => {
                WatchEvent::Spec(delete(Api::namespaced(client, &self.namespace), object).await?)
            }
            Write::StartJob(job) => WatchEvent::Job(
                store(post, Api::namespaced(client, &self.namespace), &**job).await?.into(),
            ),
            Write::EndJob(job) => WatchEvent::Job(
                delete(Api::namespaced(client, &self.namespace), &**job).await?.into(),
            ),
            Write::Event(about, event) => {
                // Each Event gets a new recorder. A shared recorder would count all Events of one
                // reason as repeats of the first, and lose their notes.
                let recorder = Recorder::new(client, self.reporter.clone());
                return recorder.publish(event, about).await.map(|()| None);
            }
        }))
    }
}

async fn store<K>(params: &PostParams, api: Api<K>, object: &K) -> kube::Result<Event<K>>
where
    K: Resource + Clone + Debug + DeserializeOwned + serde::Serialize,
{
    let stored = match object.resource_version() {
        Some(_) => api.replace(&object.name_any(), params, object).await,
        None => api.create(params, object).await,
    };
    stored.map(Event::Apply)
}

async fn delete<K>(api: Api<K>, object: &K) -> kube::Result<Event<K>>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    let preconditions =
        Preconditions { resource_version: object.resource_version(), uid: object.uid() };
    // The deletion is a background one, since by default a deleted Job leaves its pods behind.
    api.delete(&object.name_any(), &DeleteParams::background().preconditions(preconditions))
        .await?;
    Ok(Event::Delete(object.clone()))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ObjectReference;
    use k8s_openapi::api::node::v1::RuntimeClass;
    use kube::runtime::events::{Event, EventType};
    use shimwright_node_state::fleet::NodePatch;

    use super::*;
    use crate::scripted::{Call, Reply, Server};

    /// The requests for a creation, a patch and an Event.
    async fn calls(settings: &Settings) -> Vec<Call> {
        let server = Server::new(|call| Reply::Json(200, call.body.clone()));
        let writer = Writer::new(server.client.clone(), settings);
        let event = Event {
            type_: EventType::Normal,
            reason: "Proven".to_owned(),
            note: None,
            action: "Reconcile".to_owned(),
            secondary: None,
        };
        for write in [
            Write::ProbeClass(runtime_class::Write::Create(RuntimeClass::default())),
            Write::Node { node: "a".to_owned(), version: None, patch: NodePatch::default() },
            Write::Event(ObjectReference::default(), event),
        ] {
            writer.send(&write).await.unwrap();
        }
        server.calls()
    }

    #[tokio::test]
    async fn writes_go_by_the_names_that_the_program_chose() {
        let mut settings = Settings::new("shimwright", "a");
        let by_default = calls(&settings).await;
        assert!(by_default.iter().all(|call| !call.query.contains("fieldManager")));
        assert_eq!(by_default[2].body["reportingController"], "shimwright-operator");

        settings.names.field_manager = Some("acme".to_owned());
        settings.names.reporter = "acme-runtimes".to_owned();
        let chosen = calls(&settings).await;
        assert!(chosen[..2].iter().all(|call| call.query.contains("fieldManager=acme")));
        assert_eq!(chosen[2].body["reportingController"], "acme-runtimes");
    }
}
