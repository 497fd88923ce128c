//! Each runtime's last proven revision, kept in a ControllerRevision.

use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::runtime::RawExtension;
use kube::{Resource, ResourceExt};
use shimwright_api::{Payload, labels};
use shimwright_node_state::fleet::{HashedPayload, ProvenRevision};

use crate::watch::cache::Cache;
use crate::watch::objects::{RawRuntime, is_owned_by};
use crate::write::request::Write;

/// A runtime's ControllerRevisions, oldest first. There are two only while one replaces the other.
pub(crate) struct History<'a> {
    revisions: Vec<&'a ControllerRevision>,
}

impl<'a> History<'a> {
    pub(crate) fn of(runtime: &RawRuntime, all: &'a Cache<ControllerRevision>) -> Self {
        let mut own: Vec<_> =
            all.values().filter(|revision| is_owned_by(*revision, runtime)).collect();
        own.sort_by_key(|stored| stored.revision);
        Self { revisions: own }
    }

    /// The last proven revision. Its time is by the API server's clock, so it can be compared with
    /// a Node's creation.
    pub(crate) fn proven(&self) -> Option<ProvenRevision> {
        let last = self.revisions.last()?;
        let data = &last.data.as_ref()?.0;
        let payload: Payload = serde_json::from_value(data.clone()).ok()?;
        // A newer operator may have stored a field that this release drops. What is left of that
        // payload was never proven.
        if serde_json::to_value(&payload).ok()? != *data {
            return None;
        }
        Some(ProvenRevision { hashed: payload.into(), recorded: last.creation_timestamp()?.0 })
    }

    pub(crate) fn next_write(
        &self,
        runtime: &RawRuntime,
        newly_proven: Option<&HashedPayload>,
    ) -> Option<Write> {
        if let [oldest, _, ..] = self.revisions[..] {
            return Some(Write::Forget(oldest.clone()));
        }
        let hashed = newly_proven?;
        let number = self.revisions.last().map_or(1, |last| last.revision + 1);
        let metadata = ObjectMeta {
            // The number makes two leaders choose one name, so that only one creation succeeds. The
            // uid keeps the name apart from those of a deleted runtime of the same name.
            name: Some(format!("{}-{}-{number}", runtime.name_any(), runtime.uid()?.get(..8)?)),
            labels: Some([(labels::RUNTIME.to_owned(), runtime.name_any())].into()),
            owner_references: runtime.owner_ref(&()).map(|owner| vec![owner]),
            ..ObjectMeta::default()
        };
        let data = serde_json::to_value(&hashed.payload).ok().map(RawExtension);
        Some(Write::Record(ControllerRevision { metadata, data, revision: number }))
    }
}
