//! Takes the kernel to either side of a change of modules.

use shimwright_api::Reason;
use shimwright_node_plan::modules::order;
use shimwright_node_plan::record::{Module, ModuleChange};

use crate::interface::error::Error;
use crate::sys::kernel::running::Kernel;
use crate::sys::root::Root;

pub(crate) async fn change_modules(root: &Root, change: &ModuleChange) -> Result<(), Error> {
    load_exactly(root, change, &change.after).await
}

/// Loads the modules from before the change. If those do not load either, the node at least gets
/// its own back.
pub(crate) async fn undo_modules(root: &Root, change: &ModuleChange) -> Result<(), Error> {
    let result = load_exactly(root, change, &change.before).await;
    if result.as_ref().is_err_and(|error| error.reason() == Reason::ModuleFailed) {
        drop(load_exactly(root, change, &[]).await);
    }
    result
}

/// Makes `goal` the runtime's loaded modules. It goes by what is loaded now, so it can be cut short
/// and run again.
async fn load_exactly(root: &Root, change: &ModuleChange, goal: &[Module]) -> Result<(), Error> {
    let Some(kernel) = Kernel::of(root)?.filter(|kernel| kernel.release == change.kernel) else {
        return Ok(());
    };
    let actions = order::actions(&kernel.modules()?, change, goal)?;
    kernel.carry_out(&change.runtime, actions).await
}
