//! Prints a runtime's history, or the manifest of one of its entries.

use std::fmt;

use serde::Serialize;
use serde_json::json;
use shimwright_api::{HistoryEntry, Name};

use crate::args::Format;
use crate::cluster::Cluster;
use crate::cluster::objects::WholeRuntime;
use crate::commands::history::entries::History;
use crate::commands::history::stored::spec_of;
use crate::error::Error;
use crate::output;
use crate::output::table::{Table, or_dash};

pub(crate) async fn run(
    cluster: &Cluster,
    name: &Name,
    wanted: Option<&str>,
    format: Format,
) -> Result<(), Error> {
    let history = History::of(name, &WholeRuntime::get(cluster, name).await?);
    let Some(wanted) = wanted else {
        output::print(&Listing::of(&history), format)?;
        if !history.status.history.iter().any(|entry| history.is_current(entry)) {
            output::note(format_args!(
                "the present spec is listed once the operator has its revision; `shimwright status {name}` says what it waits for"
            ));
        }
        return Ok(());
    };
    let spec = spec_of(cluster, history.find(wanted)?).await?;
    if spec["rollout"]["paused"] == true {
        output::note("this spec has rollout.paused; take that out before you apply it");
    }
    let manifest = json!({
        "apiVersion": "shimwright.dev/v1alpha1",
        "kind": "NodeRuntime",
        "metadata": {"name": name},
        "spec": spec,
    });
    let text = match format {
        Format::Json => output::json(&manifest)?,
        Format::Text | Format::Yaml => output::yaml(&manifest)?,
    };
    Ok(output::write(&text)?)
}

#[derive(Serialize)]
struct Listing<'a> {
    name: &'a Name,
    history: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    entry: &'a HistoryEntry,
    /// Whether the spec asks for this revision now.
    current: bool,
    /// How many nodes serve the revision.
    nodes: i32,
}

impl<'a> Listing<'a> {
    fn of(history: &'a History) -> Self {
        let mut rows = Vec::new();
        for entry in &history.status.history {
            let served =
                history.status.versions.iter().find(|served| served.revision == entry.revision);
            let nodes = served.map_or(0, |served| served.nodes);
            rows.push(Row { entry, current: history.is_current(entry), nodes });
        }
        Self { name: &history.name, history: rows }
    }
}

impl fmt::Display for Listing<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table =
            Table::new(["NUMBER", "VERSION", "REVISION", "APPLIED", "NODES", "OUTCOME"]);
        for Row { entry, current, nodes } in &self.history {
            let cells = [
                entry.number.to_string(),
                or_dash(entry.version.as_ref()),
                entry.revision.to_string(),
                entry.time.0.to_string(),
                nodes.to_string(),
                format!("{}{}", entry.outcome, if *current { ", current" } else { "" }),
            ];
            table.add(cells, None);
        }
        write!(out, "{table}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::history::entries::tests::history;

    #[test]
    fn each_entry_has_its_nodes_and_its_outcome() {
        let history = history(&[("1.27", "Proven"), ("1.28", "Proven"), ("1.29", "Failed")], 2);
        insta::assert_snapshot!(Listing::of(&history).to_string(), @r"
        NUMBER  VERSION  REVISION          APPLIED               NODES  OUTCOME
        1       1.27     1111111111111111  2026-01-01T00:00:00Z  0      Proven
        2       1.28     2222222222222222  2026-01-02T00:00:00Z  3      Proven
        3       1.29     3333333333333333  2026-01-03T00:00:00Z  0      Failed, current
        ");
    }
}
