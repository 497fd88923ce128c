//! Where the kernel finds the firmware of a runtime's modules.
//!
//! `/lib/firmware` is read-only on many nodes, and belongs to a package on the others. So the
//! firmware stays in its revision's directory, and the kernel's one extra search path leads there.

use camino::Utf8Path;
use shimwright_api::Name;

use crate::facts::KernelModules;
use crate::record::Module;
use crate::refusal::Refusal;

/// The kernel's parameter `firmware_class.path`.
pub const SEARCH_PATH: &str = "/sys/module/firmware_class/parameters/path";
/// Where a revision's directory has its firmware.
pub const IN_REVISION: &str = "kernel-modules/firmware";

/// The value that the search path needs for the modules of `goal`, or `None` if it has that value
/// already. An empty string clears the path.
///
/// # Errors
///
/// If `goal` has firmware, and the search path is missing or is someone else's.
pub fn path_to_set<'a>(
    kernel: &KernelModules,
    runtime: &Name,
    goal: &'a [Module],
) -> Result<Option<&'a str>, Refusal> {
    let now = kernel.firmware_path.as_deref();
    let is_ours = now.is_some_and(|path| is_folder_of(runtime, path.into()));
    let wanted = goal.iter().rev().find_map(|module| Some((module, module.firmware.as_ref()?)));
    let Some((module, firmware)) = wanted else { return Ok(is_ours.then_some("")) };
    let why = match now {
        Some(path) if path == firmware.folder.as_str() => return Ok(None),
        Some(path) if path.is_empty() || is_ours => return Ok(Some(firmware.folder.as_str())),
        Some(path) => format!(
            "has firmware, and the kernel's one firmware_class.path leads to {path} already; remove whatever sets that, or put the firmware there and leave firmwarePath out"
        ),
        None => format!("has firmware, and the node has no {SEARCH_PATH}; load firmware_class"),
    };
    Err(Refusal::ModuleTaken { module: module.name.clone(), why })
}

/// Whether `path` is the firmware of any revision of `runtime`.
fn is_folder_of(runtime: &Name, path: &Utf8Path) -> bool {
    let directory = path.ancestors().nth(Utf8Path::new(IN_REVISION).iter().count() + 1);
    path.ends_with(IN_REVISION) && directory.and_then(Utf8Path::file_name) == Some(runtime.as_str())
}
