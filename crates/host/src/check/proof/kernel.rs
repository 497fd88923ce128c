//! Proves a runtime's kernel modules, and the devices that they make.

use std::time::Duration;

use shimwright_api::{Name, Payload};
use shimwright_node_plan::firmware;
use shimwright_node_plan::placement::Placement;
use shimwright_node_plan::record::Record;
use tokio::time::{Instant, sleep};

use crate::interface::error::Error;
use crate::node::context::Node;
use crate::sys::kernel::running::Kernel;
use crate::sys::manager::ASK_DAEMON_EVERY;

/// udev may be the one to make a device, a moment after its module is loaded.
const DEVICE_TIMEOUT: Duration = Duration::from_secs(5);

/// Fails unless each module that the payload lists is loaded as it was staged, with its firmware and
/// without the modules that it replaces.
pub(super) fn prove_modules(
    node: &Node,
    record: &Record,
    name: &Name,
    payload: &Payload,
) -> Result<(), Error> {
    let Some(kernel) = Kernel::of(&node.root)? else { return Ok(()) };
    let Some(set) = payload.modules_for(&kernel.release) else { return Ok(()) };
    let in_kernel = kernel.modules()?;
    let staged = record.modules.get(name).filter(|staged| staged.kernel == kernel.release);
    let is_loaded = |module: &String| {
        let mut wanted = staged.iter().flat_map(|staged| &staged.modules);
        wanted.any(|wanted| {
            wanted.name == *module && in_kernel.of(name).iter().any(|loaded| loaded.is_same(wanted))
        })
    };
    let modules = staged.map_or(&[][..], |staged| staged.modules.as_slice());
    for rival in modules.iter().flat_map(|module| &module.replaces) {
        let is_ours = in_kernel.of(name).iter().any(|loaded| loaded.name == *rival);
        if in_kernel.loaded.contains(rival) && !is_ours {
            let why = "was replaced, and is loaded again; find what loads it or depends on it";
            return Err(Error::Module(rival.clone(), why.into()));
        }
    }
    if firmware::path_to_set(&in_kernel, name, modules)?.is_some() {
        let why = "has lost the firmware path; find what else sets it";
        return Err(Error::Module("firmware_class".to_owned(), why.into()));
    }
    match set.load.iter().map(|listed| listed.name.in_kernel()).find(|module| !is_loaded(module)) {
        Some(module) => Err(Error::Module(module, "is not loaded".into())),
        None => Ok(()),
    }
}

/// Waits for each device that the payload's device plugin gives to pods.
pub(super) async fn prove_devices(
    node: &Node,
    placement: &Placement,
    payload: &Payload,
) -> Result<(), Error> {
    let deadline = Instant::now() + DEVICE_TIMEOUT;
    for device in placement.devices(payload) {
        while !node.root.exists(&device) {
            if Instant::now() > deadline {
                return Err(Error::NoDevice(device));
            }
            sleep(ASK_DAEMON_EVERY).await;
        }
    }
    Ok(())
}
