//! A runtime's sysctls: in the running kernel, and in a file for the next boot.

use std::collections::{BTreeMap, BTreeSet};

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Name, Payload};

use super::contract::{Demand, Feature, NeededFact, write_boot_files};
use super::loss::Loss;
use crate::boot_files::BootFile;
use crate::builder::{Context, PlanBuilder};
use crate::change::Change;
use crate::files::{self, cannot};
use crate::record::sysctl::{is_same, swap_separators};
use crate::record::{Record, Step, SysctlChange, salvaged};
use crate::refusal::Refusal;

/// This file sorts after the numbered ones, and so overrides `99-sysctl.conf`, which is
/// `/etc/sysctl.conf`.
const BOOT_FILE: BootFile =
    BootFile { folder: "/etc/sysctl.d", prefix: "zz-shimwright-", lines: boot_lines };
/// The folders that are read at boot. A file hides any of the same name in a later folder. The rest
/// are read in the order of their names, and the last value wins.
const FOLDERS: [&str; 5] = [
    BOOT_FILE.folder,
    "/run/sysctl.d",
    "/usr/local/lib/sysctl.d",
    "/usr/lib/sysctl.d",
    "/lib/sysctl.d",
];
/// Sysctls that a removal never switches off. A network plugin switches them on once, as it starts.
/// If Shimwright had done so first, nothing shows that pods have come to need them.
const CARRY_POD_TRAFFIC: [&str; 5] = [
    "net.bridge.bridge-nf-call-ip6tables",
    "net.bridge.bridge-nf-call-iptables",
    "net.ipv4.conf.all.forwarding",
    "net.ipv4.ip_forward",
    "net.ipv6.conf.all.forwarding",
];
/// Each of these sysctls has a twin that gives the same limit in bytes. The ratio reads 0 while its
/// twin is set, and writing the ratio clears the twin.
const DIRTY_RATIOS: [&str; 2] = ["vm.dirty_background_ratio", "vm.dirty_ratio"];
/// Limits that running pods share or live within. Under a lower one, their calls would start to fail.
const LIMITS_OF_PODS: [&str; 8] = [
    "fs.file-max",
    "fs.inotify.max_queued_events",
    "fs.inotify.max_user_instances",
    "fs.inotify.max_user_watches",
    "kernel.keys.maxbytes",
    "kernel.keys.maxkeys",
    "kernel.pid_max",
    "vm.max_map_count",
];

pub(super) struct Sysctls;

impl Feature for Sysctls {
    fn plan(&self, cx: &Context<'_>, out: &mut PlanBuilder) -> Result<(), Refusal> {
        for change in cx.changes {
            if let Some(payload) = change.payload()
                && !payload.sysctls.is_empty()
                && !salvaged::is_salvaged(payload)
            {
                ensure_no_later_file_differs(cx, change.name(), payload)?;
                ensure_kernel_has_all(cx, out, payload)?;
                ensure_no_limit_is_lost(cx, payload)?;
                ensure_no_limit_is_lowered(cx, payload)?;
            }
            write_boot_files(self, cx, out, change)?;
        }
        let mut names = BTreeSet::new();
        for &change in cx.changes {
            names.extend(concerned(cx.record, change));
        }
        for name in names {
            let change = match value_in(&out.plan.next, name) {
                Some(wanted) => set(cx, out, name, wanted),
                None => put_back(cx, &mut out.plan.next.own_sysctls, name),
            };
            if let Some(change) = change {
                out.add_setting(Step::Sysctl(change));
            }
        }
        Ok(())
    }

    fn needed_facts<'a>(&self, record: &'a Record, change: &'a Change) -> Vec<NeededFact<'a>> {
        concerned(record, change).into_iter().map(NeededFact::Sysctl).collect()
    }

    fn demands(&self, payload: &Payload) -> Vec<Demand> {
        let demands = payload.sysctls.iter().map(|(name, value)| Demand {
            subject: format!("the sysctl {name}"),
            value: with_single_spaces(value.as_str()),
        });
        demands.collect()
    }

    /// The kernel sends no event when a sysctl changes, so the host's periodic look finds that drift.
    fn watch(
        &self,
        _cx: &Context<'_>,
        _planned: &PlanBuilder,
    ) -> Result<Vec<Utf8PathBuf>, Refusal> {
        Ok(Vec::new())
    }

    fn boot_files(&self) -> &'static [BootFile] {
        &[BOOT_FILE]
    }

    fn loss_with_record(&self) -> Option<Loss> {
        Some(Loss { rank: 3, what: "sysctls", found_as_wanted: None, ownerless: None })
    }

    fn joins_a_withdrawal(&self) -> bool {
        false
    }
}

/// The sysctls that the runtime of `change` sets, before the change or after it.
fn concerned<'a>(record: &'a Record, change: &'a Change) -> BTreeSet<&'a str> {
    let names = change.both_sides(record).flat_map(|payload| payload.sysctls.keys());
    names.map(|name| name.as_str()).collect()
}

fn boot_lines(payload: &Payload) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, value) in &payload.sysctls {
        lines.push(format!("{name} = {}", with_single_spaces(value.as_str())));
    }
    lines
}

/// Gives a value one spelling, so that two which differ only in their spaces compare as equal.
fn with_single_spaces(value: &str) -> String {
    Vec::from_iter(value.split_whitespace()).join(" ")
}

/// The value that the runtimes of `record` want a sysctl to have.
fn value_in(record: &Record, name: &str) -> Option<String> {
    let value = record.runtimes.values().find_map(|payload| payload.sysctls.get(name))?;
    Some(with_single_spaces(value.as_str()))
}

/// The step that sets a sysctl to `wanted`, if it needs one. The node's own value is noted in the
/// next record, for the removal.
fn set(
    cx: &Context<'_>,
    out: &mut PlanBuilder,
    name: &str,
    wanted: String,
) -> Option<SysctlChange> {
    let now = cx.facts.sysctls.as_ref()?.get(name);
    let mut payloads = cx.changes.iter().filter_map(|change| change.payload());
    // If no changed runtime wants the sysctl, it belongs to one that the changes leave alone, and
    // so it is left alone too.
    if !payloads.any(|payload| payload.sysctls.contains_key(name)) {
        return None;
    }
    let is_nodes_own = value_in(cx.record, name).is_none();
    if let Some(own) = now
        && is_nodes_own
    {
        out.plan.next.own_sysctls.insert(name.to_owned(), own.clone());
    }
    // A right value is still set if modules change, since a module that is loaded again starts with
    // its defaults.
    if now.is_some_and(|now| is_same(now, &wanted)) && !out.plan.changes_modules() {
        return None;
    }
    Some(SysctlChange {
        name: name.to_owned(),
        before: now.cloned(),
        after: wanted,
        is_put_back: false,
        yields_to_edits: is_nodes_own && !out.plan.changes_modules(),
    })
}

/// The step that gives a sysctl the node's own value back. `None` if that value is not known, would
/// cut pods off the network or lower their limits, or if someone has set another value since.
fn put_back(
    cx: &Context<'_>,
    own_values: &mut BTreeMap<String, String>,
    name: &str,
) -> Option<SysctlChange> {
    let own = own_values.remove(name)?;
    if CARRY_POD_TRAFFIC.contains(&name) && own == "0" {
        return None;
    }
    let now = cx.facts.sysctls.as_ref()?.get(name)?;
    if !is_same(now, &value_in(cx.record, name)?) || is_same(now, &own) {
        return None;
    }
    if LIMITS_OF_PODS.contains(&name) && is_lower(&own, now) {
        return None;
    }
    Some(SysctlChange {
        name: name.to_owned(),
        before: Some(now.clone()),
        after: own,
        is_put_back: true,
        yields_to_edits: false,
    })
}

/// Refuses a sysctl that the running kernel lacks. A module may bring new sysctls, so where modules
/// change, the check is left to the step that sets the value.
fn ensure_kernel_has_all(
    cx: &Context<'_>,
    out: &PlanBuilder,
    payload: &Payload,
) -> Result<(), Refusal> {
    let Some(live) = &cx.facts.sysctls else { return Ok(()) };
    if !payload.kernel_modules.is_empty() {
        return Ok(());
    }
    match payload.sysctls.keys().find(|name| !live.contains_key(name.as_str())) {
        Some(name) if !out.plan.changes_modules() => Err(Refusal::Unmet(format!(
            "the kernel {} has no sysctl {name}; check its name, or list the module that brings it in kernelModules",
            cx.facts.machine.kernel
        ))),
        _ => Ok(()),
    }
}

/// Refuses to set a ratio where that would clear the node's limit in bytes, which is not recorded.
fn ensure_no_limit_is_lost(cx: &Context<'_>, payload: &Payload) -> Result<(), Refusal> {
    let Some(live) = &cx.facts.sysctls else { return Ok(()) };
    for name in DIRTY_RATIOS {
        if payload.sysctls.contains_key(name)
            && value_in(cx.record, name).is_none()
            && live.get(name).is_some_and(|now| now == "0")
        {
            return Err(Refusal::Unmet(format!(
                "{name} is 0, as when the node has that limit in bytes, which could not be put back; leave it out"
            )));
        }
    }
    Ok(())
}

/// Refuses to set one of [`LIMITS_OF_PODS`] below the value that the node has without the runtime.
fn ensure_no_limit_is_lowered(cx: &Context<'_>, payload: &Payload) -> Result<(), Refusal> {
    let Some(live) = &cx.facts.sysctls else { return Ok(()) };
    for name in LIMITS_OF_PODS {
        let is_ours = value_in(cx.record, name).is_some();
        let own = if is_ours { cx.record.own_sysctls.get(name) } else { live.get(name) };
        if let Some(own) = own
            && let Some(wanted) = payload.sysctls.get(name)
            && is_lower(wanted.as_str(), own)
        {
            return Err(Refusal::Unmet(format!(
                "without this runtime the node has {name} at {own}, and its pods may need more than {wanted}; raise it in sysctls, or leave it out"
            )));
        }
    }
    Ok(())
}

/// Whether both values are numbers, and `value` is the lower one.
fn is_lower(value: &str, other: &str) -> bool {
    match (value.trim().parse::<u64>(), other.trim().parse::<u64>()) {
        (Ok(value), Ok(other)) => value < other,
        _ => false,
    }
}

/// Refuses a sysctl that someone else's file would set to another value at the next boot.
fn ensure_no_later_file_differs(
    cx: &Context<'_>,
    runtime: &Name,
    payload: &Payload,
) -> Result<(), Refusal> {
    for file in later_files(cx, runtime)? {
        let text = files::text(cx.files, &file)?.unwrap_or_default();
        for (name, value) in assignments(&text) {
            let ours = payload.sysctls.get(name.as_str());
            if ours.is_some_and(|ours| !is_same(ours.as_str(), value)) {
                return Err(Refusal::SysctlOverridden { name, value: value.to_owned(), file });
            }
        }
    }
    Ok(())
}

/// Other people's files that are read after the runtime's own.
fn later_files(cx: &Context<'_>, runtime: &Name) -> Result<Vec<Utf8PathBuf>, Refusal> {
    let ours = BOOT_FILE.name(runtime);
    let mut seen = BTreeSet::new();
    let mut later = Vec::new();
    for folder in FOLDERS.map(Utf8Path::new) {
        for name in cx.files.list(folder).map_err(cannot("list", folder))? {
            let is_later = name.ends_with(".conf") && name > ours;
            if is_later && BOOT_FILE.owner(&name).is_none() && seen.insert(name.clone()) {
                later.push(folder.join(name));
            }
        }
    }
    Ok(later)
}

/// The values that a file in `sysctl.d` sets, by the sysctls' names with dots. The file itself may
/// spell a name with slashes.
fn assignments(text: &str) -> BTreeMap<String, &str> {
    let mut found = BTreeMap::new();
    for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
        if !line.starts_with(['#', ';'])
            && let Some((name, value)) = line.split_once('=')
        {
            let name = name.trim().trim_start_matches(['-', '/']);
            let has_slashes = name.chars().find(|letter| matches!(letter, '.' | '/')) == Some('/');
            let name = if has_slashes { swap_separators(name) } else { name.to_owned() };
            found.insert(name, value.trim());
        }
    }
    found
}
