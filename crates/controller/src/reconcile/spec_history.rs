//! A runtime's last specs. The status lists them, and each is kept in a ControllerRevision.
//!
//! A spec is stored first, and listed once it can be seen. Only one write of a status wins, so two
//! leaders agree on the list. A ControllerRevision is never edited.

use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::apimachinery::pkg::runtime::RawExtension;
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use shimwright_api::{
    HistoryEntry, MAX_HISTORY, NodeRuntimeStatus, ObjectName, Revision, RolloutOutcome, StoredSpec,
    labels,
};

use crate::watch::cache::Cache;
use crate::watch::objects::{RawRuntime, is_owned_by};
use crate::watch::spec_object::SpecObject;
use crate::write::request::Write;

/// The reasons for a stall that count against the spec's revision.
const FAILURES: [&str; 3] = ["FailedToInstall", "NodeSilent", "JobFailed"];

pub(crate) struct SpecHistory<'a> {
    runtime: &'a RawRuntime,
    /// The entries of the stored status.
    listed: &'a [HistoryEntry],
    objects: Vec<&'a SpecObject>,
    /// The present spec, unless the history has it already.
    unlisted: Option<Unlisted<'a>>,
}

/// A spec that the history is to get.
struct Unlisted<'a> {
    /// The stored status, which is about this very spec.
    status: &'a NodeRuntimeStatus,
    revision: &'a Revision,
    /// The name of its ControllerRevision.
    name: ObjectName,
}

impl<'a> SpecHistory<'a> {
    pub(crate) fn of(runtime: &'a RawRuntime, all: &'a Cache<SpecObject>) -> Self {
        let mut history = Self {
            runtime,
            listed: runtime.status.as_ref().map_or(&[], |status| &status.history),
            objects: all.values().filter(|object| is_owned_by(*object, runtime)).collect(),
            unlisted: None,
        };
        history.unlisted = history.find_unlisted();
        history
    }

    /// A spec is kept once the status has its revision, and with that the digests of its tags.
    fn find_unlisted(&self) -> Option<Unlisted<'a>> {
        let runtime: &'a RawRuntime = self.runtime;
        let status = runtime.status.as_ref()?;
        let revision = status.revision.as_ref()?;
        let generation = runtime.metadata.generation?;
        if status.observed_generation != Some(generation)
            || runtime.metadata.deletion_timestamp.is_some()
        {
            return None;
        }
        let fingerprint = StoredSpec::fingerprint(&runtime.spec, revision);
        // Two leaders choose the same name, so only one creation succeeds. The uid keeps the name
        // apart from those of a deleted runtime of the same name.
        let uid = runtime.uid()?;
        let name = format!("{}-{}-{generation}-{fingerprint}", runtime.name_any(), uid.get(..8)?);
        let is_listed = self.listed.last().is_some_and(|last| {
            last.stored_in.as_str().ends_with(&fingerprint) && self.is_stored(&last.stored_in)
        });
        if is_listed { None } else { Some(Unlisted { status, revision, name: name.parse().ok()? }) }
    }

    fn is_stored(&self, name: &ObjectName) -> bool {
        self.objects.iter().any(|object| object.metadata.name.as_deref() == Some(name.as_str()))
    }

    /// Stores the present spec, and deletes the earlier ones that are not listed.
    pub(crate) fn writes(&self) -> Vec<Write> {
        let mut writes = Vec::new();
        if let Some(unlisted) = &self.unlisted
            && !self.is_stored(&unlisted.name)
        {
            writes.push(Write::StoreSpec(self.object_for(unlisted)));
        }
        for object in &self.objects {
            let name = object.name_any();
            // Our copy of the runtime may be out of date. A later status can add only specs of
            // this generation or of later ones, so those stay.
            let is_earlier = generation_in(&name)
                .is_some_and(|stored| Some(stored) < self.runtime.metadata.generation);
            if is_earlier && self.listed.iter().all(|entry| entry.stored_in != name.as_str()) {
                writes.push(Write::DropSpec(SpecObject::clone(object)));
            }
        }
        writes
    }

    fn object_for(&self, unlisted: &Unlisted<'_>) -> ControllerRevision {
        let runtime = self.runtime;
        // The label is not `labels::RUNTIME`, by which every release finds the last proven revision.
        let metadata = ObjectMeta {
            name: Some(unlisted.name.to_string()),
            labels: Some([(labels::SPEC_OF.to_owned(), runtime.name_any())].into()),
            owner_references: runtime.owner_ref(&()).map(|owner| vec![owner]),
            ..ObjectMeta::default()
        };
        let stored = StoredSpec::new(runtime.spec.clone(), unlisted.status.images.clone());
        ControllerRevision {
            metadata,
            data: serde_json::to_value(stored).ok().map(RawExtension),
            revision: runtime.metadata.generation.unwrap_or_default(),
        }
    }

    /// The history of the `next` status.
    pub(crate) fn entries(&self, next: &NodeRuntimeStatus, now: Timestamp) -> Vec<HistoryEntry> {
        let mut entries = self.listed.to_vec();
        if let Some(unlisted) = &self.unlisted
            && self.is_stored(&unlisted.name)
        {
            add_entry(&mut entries, unlisted, now);
        }
        let is_last_proven =
            |entry: &HistoryEntry| next.proven_revision.as_ref() == Some(&entry.revision);
        for entry in &mut entries {
            if is_last_proven(entry) {
                entry.outcome = RolloutOutcome::Proven;
            } else if next.revision.as_ref() == Some(&entry.revision) && has_failed(next) {
                entry.outcome = RolloutOutcome::Failed;
            }
        }
        // The last proven revision stays however many fail after it, since it is the way back.
        if entries.len() > MAX_HISTORY
            && let Some(oldest) = entries.iter().position(|entry| !is_last_proven(entry))
        {
            entries.remove(oldest);
        }
        entries
    }
}

/// Makes a spec the last entry. A revision has one entry, so an edit that keeps the revision only
/// replaces that entry's spec.
fn add_entry(entries: &mut Vec<HistoryEntry>, unlisted: &Unlisted<'_>, now: Timestamp) {
    let Unlisted { status, revision, name } = unlisted;
    let is_same = |entry: &HistoryEntry| entry.revision == **revision;
    if !entries.last().is_some_and(is_same) {
        let number = entries.last().map_or(1, |last| last.number.saturating_add(1));
        let mut new = HistoryEntry::new(number, Revision::clone(revision), Time(now), name.clone());
        if entries.iter().any(|entry| is_same(entry) && entry.outcome == RolloutOutcome::Proven) {
            new.outcome = RolloutOutcome::Proven;
        }
        entries.retain(|entry| !is_same(entry));
        entries.push(new);
    }
    if let Some(last) = entries.last_mut() {
        last.stored_in.clone_from(name);
        last.version.clone_from(&status.version);
    }
}

fn has_failed(status: &NodeRuntimeStatus) -> bool {
    status.conditions.iter().any(|condition| {
        condition.type_ == "Stalled" && FAILURES.contains(&condition.reason.as_str())
    })
}

/// The runtime's generation when the ControllerRevision of this name was made.
fn generation_in(name: &str) -> Option<i64> {
    name.rsplit('-').nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests;
