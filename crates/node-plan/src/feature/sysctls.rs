//! A runtime's sysctls: in the running kernel, and in a file for the next boot.

use std::collections::{BTreeMap, BTreeSet};

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Name, Payload};

use crate::boot_files::BootFile;
use crate::builder::{Context, Demand, Feature, PlanBuilder};
use crate::files::{self, cannot};
use crate::record::{Record, Step, SysctlChange, salvaged};
use crate::refusal::Refusal;
use crate::sysctl::{assignments, concerned, is_same, with_single_spaces};

/// A file hides those of its name in the later folders. All others are read in the order of their
/// names, and the last value wins.
const FOLDERS: [&str; 5] = [
    BootFile::SYSCTLS.folder,
    "/run/sysctl.d",
    "/usr/local/lib/sysctl.d",
    "/usr/lib/sysctl.d",
    "/lib/sysctl.d",
];
/// A network plugin switches these on as it starts, and not again. If they were on by then, nothing
/// shows that pods have come to need them, so they are never switched off.
const CARRY_POD_TRAFFIC: [&str; 5] = [
    "net.bridge.bridge-nf-call-ip6tables",
    "net.bridge.bridge-nf-call-iptables",
    "net.ipv4.conf.all.forwarding",
    "net.ipv4.ip_forward",
    "net.ipv6.conf.all.forwarding",
];
/// Each reads 0 while the node has its limit in bytes, which a write to the ratio clears.
const DIRTY_RATIOS: [&str; 2] = ["vm.dirty_background_ratio", "vm.dirty_ratio"];

pub(super) struct Sysctls;

impl Feature for Sysctls {
    fn plan(&self, cx: &Context<'_>, out: &mut PlanBuilder) -> Result<(), Refusal> {
        for change in cx.changes {
            // A salvaged payload lacks its sysctls, so their file stays as it is.
            if change.payload().is_some_and(salvaged::is_salvaged) {
                continue;
            }
            let mut lines = Vec::new();
            if let Some(payload) = change.payload().filter(|payload| !payload.sysctls.is_empty()) {
                ensure_no_later_file_differs(cx, change.name(), payload)?;
                ensure_kernel_has_all(cx, out, payload)?;
                ensure_no_limit_is_lost(cx, payload)?;
                for (name, value) in &payload.sysctls {
                    lines.push(format!("{name} = {}", with_single_spaces(value.as_str())));
                }
            }
            cx.write_boot_file(out, &BootFile::SYSCTLS.path(change.name()), &lines)?;
        }
        for name in concerned(cx.record, cx.changes) {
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

    fn joins_a_withdrawal(&self) -> bool {
        false
    }

    fn demands(&self, payload: &Payload) -> Vec<Demand> {
        let demands = payload.sysctls.iter().map(|(name, value)| Demand {
            subject: format!("the sysctl {name}"),
            value: with_single_spaces(value.as_str()),
        });
        demands.collect()
    }
}

/// The value that the runtimes of `record` want a sysctl to have.
fn value_in(record: &Record, name: &str) -> Option<String> {
    let value = record.runtimes.values().find_map(|payload| payload.sysctls.get(name))?;
    Some(with_single_spaces(value.as_str()))
}

fn set(
    cx: &Context<'_>,
    out: &mut PlanBuilder,
    name: &str,
    wanted: String,
) -> Option<SysctlChange> {
    let now = cx.facts.sysctls.as_ref()?.get(name);
    let mut payloads = cx.changes.iter().filter_map(|change| change.payload());
    // Only a runtime that the changes leave alone still wants it.
    if !payloads.any(|payload| payload.sysctls.contains_key(name)) {
        return None;
    }
    let is_nodes_own = value_in(cx.record, name).is_none();
    if let Some(own) = now
        && is_nodes_own
    {
        out.plan.next.own_sysctls.insert(name.to_owned(), own.clone());
    }
    // A module that is loaded again starts with its defaults.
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

/// `None` if the node's own value is not known or would cut pods off, or if someone has set another
/// since.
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
    Some(SysctlChange {
        name: name.to_owned(),
        before: Some(now.clone()),
        after: own,
        is_put_back: true,
        yields_to_edits: false,
    })
}

/// Which sysctls a module brings shows only once it is loaded, so then the step itself finds out.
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
    let ours = BootFile::SYSCTLS.name(runtime);
    let mut seen = BTreeSet::new();
    let mut later = Vec::new();
    for folder in FOLDERS.map(Utf8Path::new) {
        for name in cx.files.list(folder).map_err(cannot("list", folder))? {
            let is_later = name.ends_with(".conf") && name > ours;
            if is_later && BootFile::SYSCTLS.owner(&name).is_none() && seen.insert(name.clone()) {
                later.push(folder.join(name));
            }
        }
    }
    Ok(later)
}
