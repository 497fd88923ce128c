//! `nodes`: which version each node serves, and how that was proven.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use shimwright_api::{Name, Phase, Proof, ProofMethod};
use shimwright_controller::NodeStanding;

use crate::args::Format;
use crate::cluster::Cluster;
use crate::cluster::objects::Runtime;
use crate::error::Error;
use crate::output::progress::Progress;
use crate::output::table::{Table, or_dash};
use crate::output::{self, some_of};

/// The most rows of one runtime. With more nodes than this, those that are alike share a row.
const MAX_ROWS: usize = 50;

#[derive(Serialize)]
struct Listing {
    nodes: Vec<NodeStanding>,
    /// Whether each node gets a row of its own, however many there are.
    #[serde(skip)]
    shows_all: bool,
}

pub(crate) async fn run(
    cluster: &Cluster,
    name: Option<&Name>,
    shows_all: bool,
    format: Format,
) -> Result<(), Error> {
    if let Some(name) = name {
        Runtime::get(cluster, name).await?;
    }
    let namespace = cluster.namespace().await?;
    let progress = Progress::start("reading the nodes");
    let surveyed = shimwright_controller::survey(&cluster.client, &namespace).await;
    drop(progress);
    let mut nodes = surveyed.map_err(|error| cluster.error(error))?;
    nodes.retain(|node| name.is_none_or(|name| node.runtime == *name));
    Ok(output::print(&Listing { nodes, shows_all }, format)?)
}

/// The weakest proof among the node's handlers, in a few words.
fn describe_proof(proof: &Proof) -> String {
    let strength = |method: ProofMethod| match method {
        ProofMethod::Pod => 2,
        ProofMethod::Container => 1,
        _ => 0,
    };
    let Some(weakest) = proof.handlers.iter().min_by_key(|handler| strength(handler.method)) else {
        return "no handler to run".to_owned();
    };
    if weakest.checks.is_empty() {
        return weakest.method.to_string();
    }
    let checks = Vec::from_iter(weakest.checks.iter().map(ToString::to_string));
    format!("{} ({})", weakest.method, checks.join(", "))
}

/// Why the node is in its phase, or else why its proof fell short.
fn remark(node: &NodeStanding) -> Option<String> {
    node.message.clone().or_else(|| Some(node.proof.as_ref()?.shortfall()?.to_string()))
}

/// Groups the nodes whose rows would differ only by name. Failures come first, and then the largest
/// groups, so that those are not the ones left out.
fn alike(nodes: &[NodeStanding]) -> Vec<Vec<&NodeStanding>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for node in nodes {
        let proof = node.proof.as_ref().map(describe_proof);
        groups.entry((node.phase, &node.revision, proof, remark(node))).or_default().push(node);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_key(|group| {
        let has_failed =
            matches!(group[0].phase, Phase::FailedToInstall | Phase::FailedToUninstall);
        (!has_failed, std::cmp::Reverse(group.len()))
    });
    groups
}

impl fmt::Display for Listing {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nodes.is_empty() {
            return writeln!(
                out,
                "No node is selected, or has a runtime. See `shimwright status`."
            );
        }
        let mut table = Table::new(["RUNTIME", "NODE", "VERSION", "REVISION", "PHASE", "PROOF"]);
        let mut is_grouped = false;
        let mut left_out = 0;
        for nodes in self.nodes.chunk_by(|one, other| one.runtime == other.runtime) {
            let mut rows = Vec::from_iter(nodes.iter().map(|node| vec![node]));
            if !self.shows_all && rows.len() > MAX_ROWS {
                is_grouped = true;
                rows = alike(nodes);
                left_out += rows.iter().skip(MAX_ROWS).map(Vec::len).sum::<usize>();
                rows.truncate(MAX_ROWS);
            }
            for row in rows {
                let first = row[0];
                let cells = [
                    first.runtime.to_string(),
                    some_of(row.iter().map(|node| &node.node), row.len()),
                    or_dash(first.version.as_ref()),
                    or_dash(first.revision.as_ref()),
                    first.phase.to_string(),
                    or_dash(first.proof.as_ref().map(describe_proof)),
                ];
                table.add(cells, remark(first).as_deref());
            }
        }
        write!(out, "{table}")?;
        if left_out > 0 {
            writeln!(
                out,
                "This leaves out {}. With --all, each has a row.",
                output::nodes(left_out)
            )
        } else if is_grouped {
            writeln!(out, "Nodes that are alike share a row. With --all, each has its own.")
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A node that serves version 1.27, as proven by a Pod.
    fn node(name: &str, phase: Phase, message: Option<&str>) -> NodeStanding {
        let revision = "0123456789abcdef";
        let handlers = json!([{"handler": "crun", "method": "Pod", "checks": ["Start", "Exec"]}]);
        let proof =
            json!({"revision": revision, "time": "2026-01-01T00:00:00Z", "handlers": handlers});
        NodeStanding {
            runtime: "crun".parse().unwrap(),
            node: name.to_owned(),
            version: "1.27".parse().ok(),
            revision: revision.parse().ok(),
            phase,
            proof: serde_json::from_value(proof).unwrap(),
            message: message.map(str::to_owned),
        }
    }

    #[test]
    fn each_node_has_a_row_and_its_reason_below_it() {
        let mut new = node("c", Phase::WaitingToInstall, Some("a canary goes first"));
        (new.version, new.revision, new.proof) = (None, None, None);
        let failed = node("b", Phase::FailedToInstall, Some("no space\x1b[2J\nleft"));
        let nodes = vec![node("a", Phase::Installed, None), failed, new];
        insta::assert_snapshot!(Listing { nodes, shows_all: false }.to_string(), @r"
        RUNTIME  NODE  VERSION  REVISION          PHASE             PROOF
        crun     a     1.27     0123456789abcdef  Installed         Pod (Start, Exec)
        crun     b     1.27     0123456789abcdef  FailedToInstall   Pod (Start, Exec)
          no space [2J
            left
        crun     c     -        -                 WaitingToInstall  -
          a canary goes first
        ");
    }

    #[test]
    fn five_thousand_nodes_take_a_few_rows_with_the_failure_first() {
        let installed = node("", Phase::Installed, None);
        let mut nodes =
            Vec::from_iter((1..5000).map(|number| NodeStanding {
                node: format!("node-{number:04}"),
                ..installed.clone()
            }));
        nodes.push(node("node-5000", Phase::FailedToInstall, Some("no space left")));
        let mut listing = Listing { nodes, shows_all: false };
        let text = listing.to_string();
        let lines = Vec::from_iter(text.lines());
        assert_eq!(lines.len(), 5, "{text}");
        assert!(lines[1].contains("node-5000") && lines[3].contains("and 4994 more"), "{text}");
        listing.shows_all = true;
        assert_eq!(listing.to_string().lines().count(), 5002);
    }
}
