//! The result of `plan`, and its text. No I/O.

use std::collections::BTreeMap;
use std::fmt;

use console::style;
use serde::Serialize;
use shimwright_api::{
    Drain, ImageName, MAX_NEW_CONTENT_CHARS, Manifest, Name, RemovalPolicy, Text,
};
use shimwright_controller::{ClassChange, Preview};
use shimwright_node_state::fleet::{Effect, NodeChange};

use super::report::Diff;
use super::waits::Waits;
use crate::output::{nodes, sanitize, some_of};

/// How many waves get lines of their own. Later waves are summed up together.
const SHOWN_WAVES: usize = 12;

#[derive(Serialize)]
pub(super) struct Plan {
    runtimes: Vec<RuntimePlan>,
}

#[derive(Serialize)]
struct RuntimePlan {
    name: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<Text>,
    conflict: Option<String>,
    changes: Vec<Change>,
    unchanged: usize,
    ineligible: BTreeMap<String, String>,
    classes: BTreeMap<String, &'static str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    jobs: Vec<PlannedJob>,
    #[serde(skip_serializing_if = "Option::is_none")]
    waits: Option<Waits>,
    notes: Vec<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    diff: Option<Diff>,
}

#[derive(Serialize)]
struct PlannedJob {
    when: &'static str,
    image: ImageName,
}

#[derive(Serialize)]
struct Change {
    node: String,
    wave: Option<usize>,
    action: &'static str,
    restart: bool,
}

impl Plan {
    /// `diffs` has one for each manifest, or none.
    pub(super) fn new(manifests: &[Manifest], previews: Vec<Preview>, diffs: Vec<Diff>) -> Self {
        let mut diffs = diffs.into_iter();
        let mut runtimes = Vec::new();
        for (manifest, preview) in manifests.iter().zip(previews) {
            runtimes.push(RuntimePlan::new(manifest, preview, diffs.next()));
        }
        Self { runtimes }
    }

    pub(super) fn has_conflict(&self) -> bool {
        self.runtimes.iter().any(|runtime| runtime.conflict.is_some())
    }
}

impl RuntimePlan {
    fn new(manifest: &Manifest, preview: Preview, diff: Option<Diff>) -> Self {
        let Preview { nodes, classes, .. } = preview;
        let to_change = |change: NodeChange| {
            let action = match change.effect {
                Effect::Install => "install",
                Effect::Remove => "remove",
                _ => "upgrade",
            };
            Change { node: change.node, wave: change.wave, action, restart: change.restarts }
        };
        let verb = |change| match change {
            ClassChange::Create => "create",
            ClassChange::Adopt => "adopt",
            ClassChange::Replace => "replace",
            ClassChange::Delete => "delete",
            _ => "update",
        };
        let spec = &manifest.spec;
        let mut jobs = Vec::new();
        if let Some(job) = &spec.jobs.before_first_node
            && nodes.awaits_job
        {
            jobs.push(PlannedJob { when: "before any node", image: job.image.clone() });
        }
        if let Some(job) = &spec.jobs.after_last_node
            && spec.removal.policy == RemovalPolicy::Uninstall
        {
            jobs.push(PlannedJob { when: "on deletion", image: job.image.clone() });
        }
        let gives_defaults_back = nodes.changes.iter().any(|change| change.gives_defaults_back);
        let evicts_holders = (nodes.changes.iter())
            .any(|change| change.effect == Effect::Upgrade && change.vacates_resource);
        let changes = Vec::from_iter(nodes.changes.into_iter().map(to_change));
        let requires = spec.classes.iter().map(|class| &class.requires).chain([&spec.requires]);
        let notes = [
            (
                spec.content_chars() > MAX_NEW_CONTENT_CHARS,
                "the cluster refuses this much `content` unless it has as much already; put large files in an artifact",
            ),
            (spec.rollout.paused, "the rollout is paused"),
            (spec.rollout.drain != Drain::Never, "nodes are drained first"),
            (evicts_holders, "pods that have its resource are evicted"),
            (
                gives_defaults_back,
                "a node first gets its own defaults back, with one more restart, and then waits for the pods that started under the runtime's",
            ),
            (spec.hooks.pre_install.is_some(), "its preInstall hook runs, and is not rolled back"),
            (
                requires.clone().any(|requires| !requires.devices.is_empty()),
                "only a node can tell whether it has the devices in `requires`",
            ),
            (
                requires.clone().any(|requires| requires.cgroup_version.is_some()),
                "only a node can tell whether it has the cgroup version in `requires`",
            ),
        ];
        Self {
            name: manifest.name.clone(),
            version: spec.version.clone(),
            conflict: nodes.conflict,
            diff,
            notes: notes
                .into_iter()
                .filter(|(applies, _)| *applies && !changes.is_empty())
                .map(|(_, note)| note)
                .collect(),
            jobs,
            waits: Waits::of(nodes.steering),
            changes,
            unchanged: nodes.unchanged,
            ineligible: nodes.ineligible,
            classes: classes.into_iter().map(|(name, change)| (name, verb(change))).collect(),
        }
    }

    fn headline(&self) -> String {
        let restarts = self.changes.iter().filter(|change| change.restart).count();
        let change = match (self.changes.len(), restarts) {
            (0, _) if self.unchanged + self.ineligible.len() == 0 => {
                "its nodeSelector matches no node".to_owned()
            }
            (0, _) => "no node would change".to_owned(),
            (count, 0) => format!("{} would change, with no restart", nodes(count)),
            (count, restarts) => format!(
                "{} would change, {restarts} with a restart of the container runtime",
                nodes(count)
            ),
        };
        if self.unchanged > 0 { format!("{change}; {} up to date", self.unchanged) } else { change }
    }
}

impl fmt::Display for RuntimePlan {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(conflict) = &self.conflict {
            return writeln!(
                out,
                "{}: {} {conflict}",
                style(&self.name).bold(),
                style("it would not start:").red()
            );
        }
        writeln!(out, "{}: {}", style(&self.name).bold(), self.headline())?;
        if let Some(version) = &self.version {
            writeln!(out, "  {:12}{}", "version", sanitize(version.as_str(), 14))?;
        }
        for PlannedJob { when, image } in &self.jobs {
            writeln!(out, "  {:12}{:18}{image}", "job", style(when).cyan())?;
        }
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for change in &self.changes {
            // A change with no wave sorts last, and is shown as "later".
            let wave = change.wave.map_or(usize::MAX, |wave| wave.min(SHOWN_WAVES + 1));
            groups.entry((wave, change.action, change.restart)).or_default().push(&change.node);
        }
        let last = self.changes.iter().filter_map(|change| change.wave).max().unwrap_or(0);
        for ((wave, action, restart), names) in groups {
            let when = match wave {
                usize::MAX => "later".to_owned(),
                _ if wave > SHOWN_WAVES && last > wave => format!("waves {wave}-{last}"),
                _ => format!("wave {wave}"),
            };
            let action = format!("{action}{}", if restart { ", restart" } else { "" });
            writeln!(
                out,
                "  {when:12}{:18}{}",
                style(action).cyan(),
                some_of(&names, names.len())
            )?;
        }
        if let Some(waits) = &self.waits {
            write!(out, "{waits}")?;
        }
        let mut causes = BTreeMap::<_, Vec<_>>::new();
        for (node, why) in &self.ineligible {
            causes.entry(why).or_default().push(node);
        }
        for (why, names) in causes {
            writeln!(
                out,
                "  {:12}{}: {}",
                style("ineligible").yellow(),
                some_of(&names, names.len()),
                sanitize(why, 14)
            )?;
        }
        self.classes.iter().try_for_each(|(name, verb)| {
            writeln!(out, "  {:12}{:18}{name}", "class", style(verb).cyan())
        })?;
        self.notes.iter().try_for_each(|note| writeln!(out, "  {:12}{note}", "note"))
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for runtime in &self.runtimes {
            runtime.fmt(out)?;
            if let Some(diff) = &runtime.diff {
                write!(out, "{diff}")?;
            }
        }
        Ok(())
    }
}
