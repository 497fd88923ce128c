//! Chooses the earlier spec, writes it, and says what follows.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};
use shimwright_api::{Name, Revision, Text};

use crate::args::Format;
use crate::cluster::Cluster;
use crate::cluster::objects::WholeRuntime;
use crate::commands::history::entries::History;
use crate::commands::history::stored::spec_of;
use crate::commands::rollback::appliers::{Applier, handed_over, update_last_applied};
use crate::commands::rollback::gitops::Tool;
use crate::commands::rollback::spec::restored;
use crate::commands::rollback::waits::waits;
use crate::error::{Error, HistoryError};
use crate::output::{self, versioned};

/// How often a write is tried. During a rollout the operator keeps writing the status, and each such
/// write makes ours a conflict.
const TRIES: usize = 20;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    name: Name,
    /// The number of the history's entry that the spec has gone back to.
    number: i32,
    revision: Revision,
    version: Option<Text>,
    /// False if the spec was that one already.
    changed: bool,
    managed_by: Option<Tool>,
    notes: Vec<String>,
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        let target = versioned(&self.revision, self.version.as_ref());
        if self.changed {
            writeln!(
                out,
                "{name}: going back to {target}; `shimwright status {name} --watch` follows it"
            )
        } else {
            writeln!(out, "{name}: the spec is at {target} already")
        }
    }
}

pub(crate) async fn run(
    cluster: &Cluster,
    name: Name,
    wanted: Option<&str>,
    format: Format,
) -> Result<(), Error> {
    let runtime = WholeRuntime::get(cluster, &name).await?;
    if runtime.metadata.deletion_timestamp.is_some() {
        return Err(HistoryError::BeingDeleted(name).into());
    }
    let history = History::of(&name, &runtime);
    let entry = match wanted {
        Some(wanted) => history.find(wanted)?,
        None => history.way_back()?,
    };
    let earlier = spec_of(cluster, entry).await?;
    let next = restored(&runtime.spec, &earlier);
    let managed_by = Tool::managing(&runtime.metadata);
    let changed = !history.is_current(entry);
    let mut notes = Vec::new();
    if changed {
        notes = waits(&history, &entry.revision, &runtime.spec, &next, Timestamp::now());
        notes.extend(managed_by.map(|tool| tool.warning(name.as_str(), entry.revision.as_str())));
        let applier = Applier::of(&runtime.metadata);
        write_spec(cluster, &name, runtime, &earlier, applier.field_manager()).await?;
        if let Applier::ServerSide(applier) = &applier
            && let Err(error) = hand_fields_over(cluster, &name, applier).await
        {
            notes.push(format!(
                "the spec is back, but its fields were not handed to their field manager: {error}. Give the next server-side apply --force-conflicts, and check that it leaves no field of this spec behind"
            ));
        }
    }
    let report = Report {
        name,
        number: entry.number,
        revision: entry.revision.clone(),
        version: entry.version.clone(),
        changed,
        managed_by,
        notes,
    };
    output::print(&report, format)?;
    report.notes.iter().for_each(output::note);
    Ok(())
}

/// Replaces the spec, unless someone has edited it since `runtime` was read.
async fn write_spec(
    cluster: &Cluster,
    name: &Name,
    mut runtime: WholeRuntime,
    earlier: &Value,
    field_manager: &str,
) -> Result<(), Error> {
    let api = Api::<WholeRuntime>::all(cluster.client.clone());
    let params =
        PostParams { field_manager: Some(field_manager.to_owned()), ..PostParams::default() };
    let chosen_for = (runtime.uid(), runtime.metadata.generation);
    let mut tries = 1;
    loop {
        runtime.spec = restored(&runtime.spec, earlier);
        update_last_applied(&mut runtime.metadata, earlier);
        // The object has the resourceVersion at which it was read, and is written only at that.
        match api.replace(name.as_str(), &params, &runtime).await {
            Err(kube::Error::Api(status)) if status.is_conflict() && tries < TRIES => tries += 1,
            result => return result.map(drop).map_err(|error| cluster.error(error)),
        }
        runtime = WholeRuntime::get(cluster, name).await?;
        if (runtime.uid(), runtime.metadata.generation) != chosen_for {
            return Err(HistoryError::Edited(name.clone()).into());
        }
    }
}

/// Gives the fields that were just written to a server-side `applier`. That takes a write of its
/// own, since the API server gives a changed field to whoever has changed it.
async fn hand_fields_over(
    cluster: &Cluster,
    name: &Name,
    applier: &ManagedFieldsEntry,
) -> Result<(), Error> {
    let api = Api::<WholeRuntime>::all(cluster.client.clone());
    let mut tries = 1;
    loop {
        let runtime = WholeRuntime::get(cluster, name).await?;
        let Some(entries) = handed_over(runtime.managed_fields(), applier) else { return Ok(()) };
        let metadata =
            json!({"resourceVersion": runtime.resource_version(), "managedFields": entries});
        let patch = Patch::Merge(json!({"metadata": metadata}));
        match api.patch(name.as_str(), &PatchParams::default(), &patch).await {
            Err(kube::Error::Api(status)) if status.is_conflict() && tries < TRIES => tries += 1,
            result => return result.map(drop).map_err(|error| cluster.error(error)),
        }
    }
}
