//! Each runtime's last proven revision, kept in a ControllerRevision.

use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::runtime::RawExtension;
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use shimwright_api::{Payload, labels};
use shimwright_node_state::fleet::Release;

use crate::cache::Cache;
use crate::objects::RawRuntime;
use crate::write::Write;

/// A runtime's ControllerRevisions, oldest first. There are two only while one replaces the other.
pub(crate) struct History<'a>(Vec<&'a ControllerRevision>);

impl<'a> History<'a> {
    pub(crate) fn of(runtime: &RawRuntime, all: &'a Cache<ControllerRevision>) -> Self {
        let is_own = |it: &&ControllerRevision| {
            it.owner_references().iter().any(|it| Some(&it.uid) == runtime.metadata.uid.as_ref())
        };
        let mut own: Vec<_> = all.values().filter(is_own).collect();
        own.sort_by_key(|it| it.revision);
        Self(own)
    }

    /// Its time is the API server's, as that of a Node's creation is.
    pub(crate) fn proven(&self) -> Option<(Release, Timestamp)> {
        let last = self.0.last()?;
        let data = &last.data.as_ref()?.0;
        let payload: Payload = serde_json::from_value(data.clone()).ok()?;
        // Without a field that a newer operator recorded, it is not what was proven.
        if serde_json::to_value(&payload).ok()? != *data {
            return None;
        }
        Some((payload.into(), last.creation_timestamp()?.0))
    }

    pub(crate) fn next_write(
        &self,
        runtime: &RawRuntime,
        newly_proven: Option<&Release>,
    ) -> Option<Write> {
        if let [oldest, _, ..] = self.0[..] {
            return Some(Write::Forget(oldest.clone()));
        }
        let (release, number) = (newly_proven?, self.0.last().map_or(1, |it| it.revision + 1));
        let metadata = ObjectMeta {
            // Two leaders' copies collide, and those of a deleted runtime of this name do not.
            name: Some(format!("{}-{}-{number}", runtime.name_any(), runtime.uid()?.get(..8)?)),
            labels: Some([(labels::RUNTIME.to_owned(), runtime.name_any())].into()),
            owner_references: runtime.owner_ref(&()).map(|it| vec![it]),
            ..ObjectMeta::default()
        };
        let data = serde_json::to_value(&release.payload).ok().map(RawExtension);
        Some(Write::Record(ControllerRevision { metadata, data, revision: number }))
    }
}
