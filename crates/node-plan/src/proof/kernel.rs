//! Whether the running kernel has the modules and the sysctls that a runtime wants.

use std::collections::BTreeMap;

use shimwright_api::{ModuleSet, Name, Payload};

use crate::facts::KernelModules;
use crate::files::NodeFiles;
use crate::modules::firmware;
use crate::modules::state::{self, is_built_in};
use crate::record::Record;
use crate::record::sysctl::is_same;
use crate::refusal::Refusal;

/// A module or a sysctl that is not as a runtime wants it.
#[derive(Debug, PartialEq, Eq)]
pub struct Mismatch {
    /// The name of the module or the sysctl.
    pub name: String,
    /// What is wrong and what to do, worded to follow the name.
    pub why: String,
}

impl Mismatch {
    fn new(name: &str, why: &str) -> Self {
        Self { name: name.to_owned(), why: why.to_owned() }
    }
}

/// The first mismatch in a runtime's own modules. Each one in `set` must be loaded as it was staged,
/// with its firmware and without the modules that it replaces.
///
/// # Errors
///
/// If the modules have firmware, and the kernel's search path is missing or is someone else's.
pub fn in_own_modules(
    kernel: &KernelModules,
    record: &Record,
    runtime: &Name,
    set: &ModuleSet,
) -> Result<Option<Mismatch>, Refusal> {
    let staged = record.modules.get(runtime).filter(|staged| staged.kernel == kernel.release);
    let staged = staged.map_or(&[][..], |staged| staged.modules.as_slice());
    let ours = kernel.of(runtime);
    for rival in staged.iter().flat_map(|module| &module.replaces) {
        let is_ours = ours.iter().any(|loaded| loaded.name == *rival);
        if kernel.loaded.contains(rival) && !is_ours {
            let why = "was replaced, and is loaded again; find what loads it or depends on it";
            return Ok(Some(Mismatch::new(rival, why)));
        }
    }
    if firmware::path_to_set(kernel, runtime, staged)?.is_some() {
        let why = "has lost the firmware path; find what else sets it";
        return Ok(Some(Mismatch::new("firmware_class", why)));
    }
    for listed in &set.load {
        let name = listed.name.in_kernel();
        let is_loaded = staged
            .iter()
            .any(|wanted| wanted.name == name && ours.iter().any(|loaded| loaded.is_same(wanted)));
        if !is_loaded {
            return Ok(Some(Mismatch::new(&name, "is not loaded")));
        }
    }
    Ok(None)
}

/// The first mismatch in the node's own modules, under the kernel `release`. Those that the payload
/// wants must be in the kernel. Those that it blocks must be out, and stay out: `would_load` asks
/// modprobe whether it would load one.
///
/// # Errors
///
/// If the kernel's lists of modules cannot be read.
///
/// # Cancellation
///
/// Nothing is changed, so the future can be dropped at any moment.
pub async fn in_node_modules(
    files: &dyn NodeFiles,
    release: &str,
    payload: &Payload,
    would_load: impl AsyncFn(&str) -> bool,
) -> Result<Option<Mismatch>, Refusal> {
    let loaded = state::loaded(files)?;
    for name in &payload.modules_from_node {
        let module = name.in_kernel();
        if !loaded.contains(&module) && !is_built_in(files, release, &module)? {
            let why = "is not loaded; look for an `install` line in the node's modprobe.d";
            return Ok(Some(Mismatch::new(&module, why)));
        }
    }
    for name in &payload.blocked_modules {
        let module = name.in_kernel();
        if loaded.contains(&module) || is_built_in(files, release, &module)? {
            let why = "is in the kernel despite its block; find what loads it without modprobe";
            return Ok(Some(Mismatch::new(&module, why)));
        }
        if would_load(module.as_str()).await {
            let why = "would still be loaded by modprobe; look for it in the node's modprobe.d";
            return Ok(Some(Mismatch::new(&module, why)));
        }
    }
    Ok(None)
}

/// The first of the payload's sysctls that has another value in `live`, or none.
pub fn in_sysctls(payload: &Payload, live: &BTreeMap<String, String>) -> Option<Mismatch> {
    for (name, value) in &payload.sysctls {
        let now = live.get(name.as_str()).map_or("", String::as_str);
        if !is_same(now, value.as_str()) {
            let why = format!("reads {now:?}, and not {value}; find what else sets it");
            return Some(Mismatch { name: name.to_string(), why });
        }
    }
    None
}
