//! Proves the kernel modules that a runtime brings, wants or blocks, and the devices that they make.

use std::time::Duration;

use shimwright_api::{Name, Payload};
use shimwright_node_plan::placement::Placement;
use shimwright_node_plan::proof::kernel::{Mismatch, in_node_modules, in_own_modules};
use shimwright_node_plan::record::Record;
use tokio::time::{Instant, sleep};

use crate::interface::error::Error;
use crate::node::context::Node;
use crate::sys::kernel::node_modules::would_load;
use crate::sys::kernel::running::Kernel;
use crate::sys::manager::ASK_DAEMON_EVERY;
use crate::sys::root::Root;

/// How long to wait for a device, which udev may make a moment after its module is loaded.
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
    ensure_no_mismatch(in_own_modules(&kernel.modules()?, record, name, set)?)
}

/// Fails unless the node's own modules are in the kernel, or kept out of it, as the payload asks.
pub(super) async fn prove_node_modules(root: &Root, payload: &Payload) -> Result<(), Error> {
    if payload.modules_from_node.is_empty() && payload.blocked_modules.is_empty() {
        return Ok(());
    }
    let Some(kernel) = Kernel::of(root)? else { return Ok(()) };
    let ask_modprobe = async |module: &str| would_load(&kernel, module).await;
    ensure_no_mismatch(in_node_modules(root, &kernel.release, payload, ask_modprobe).await?)
}

fn ensure_no_mismatch(found: Option<Mismatch>) -> Result<(), Error> {
    match found {
        Some(Mismatch { name, why }) => Err(Error::Module(name, why.into())),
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
