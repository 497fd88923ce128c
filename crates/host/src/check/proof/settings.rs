//! Proves that the node's own settings are as a runtime wants them, once all else has started.

use shimwright_api::{Name, Payload};
use shimwright_node_plan::files::NodeFiles;
use shimwright_node_plan::module_state::{self, is_built_in};
use shimwright_node_plan::record::Record;
use shimwright_node_plan::sysctl::is_same;

use crate::interface::error::Error;
use crate::sys::kernel::node_modules::would_load;
use crate::sys::kernel::running::Kernel;
use crate::sys::kernel::sysctls::read_sysctls;
use crate::sys::root::{Root, failed};

pub(super) fn prove_sysctls(root: &Root, payload: &Payload) -> Result<(), Error> {
    let names = payload.sysctls.keys().map(|name| name.as_str());
    let Some(live) = read_sysctls(root, names)? else { return Ok(()) };
    for (name, value) in &payload.sysctls {
        let now = live.get(name.as_str()).map_or("", String::as_str);
        if !is_same(now, value.as_str()) {
            let why = format!("reads {now:?}, and not {value}; find what else sets it");
            return Err(Error::Sysctl(name.to_string(), why.into()));
        }
    }
    Ok(())
}

pub(super) fn prove_host_files(root: &Root, record: &Record, runtime: &Name) -> Result<(), Error> {
    for (path, held) in record.host_files.iter().filter(|(_, held)| held.runtimes.contains(runtime))
    {
        let now = root.file_state(path).map_err(failed("read", path))?;
        if !now.is_some_and(|now| now.is_like(&held.ours)) {
            return Err(Error::ConcurrentEdit(path.clone()));
        }
    }
    Ok(())
}

pub(super) async fn prove_node_modules(root: &Root, payload: &Payload) -> Result<(), Error> {
    if payload.modules_from_node.is_empty() && payload.blocked_modules.is_empty() {
        return Ok(());
    }
    let Some(kernel) = Kernel::of(root)? else { return Ok(()) };
    let loaded = module_state::loaded(root)?;
    for name in &payload.modules_from_node {
        let module = name.in_kernel();
        if !loaded.contains(&module) && !is_built_in(root, &kernel.release, &module)? {
            let why = "is not loaded; look for an `install` line in the node's modprobe.d";
            return Err(Error::Module(module, why.into()));
        }
    }
    for name in &payload.blocked_modules {
        let module = name.in_kernel();
        if loaded.contains(&module) || is_built_in(root, &kernel.release, &module)? {
            let why = "is in the kernel despite its block; find what loads it without modprobe";
            return Err(Error::Module(module, why.into()));
        }
        if would_load(&kernel, &module).await {
            let why = "would still be loaded by modprobe; look for it in the node's modprobe.d";
            return Err(Error::Module(module, why.into()));
        }
    }
    Ok(())
}
