//! What a running node's files say of its own kernel modules. Names are as the kernel spells them.

use camino::Utf8Path;

use crate::files::{self, NodeFiles, cannot};
use crate::refusal::Refusal;

/// Modules whose users the kernel does not count: unloading one deletes its network interfaces, or
/// stops filtering their packets.
const CARRY_TRAFFIC: [&str; 20] = [
    "8021q",
    "bonding",
    "br_netfilter",
    "bridge",
    "dummy",
    "geneve",
    "ifb",
    "ip6_gre",
    "ip6_tunnel",
    "ip_gre",
    "ipip",
    "ipvlan",
    "macvlan",
    "macvtap",
    "sit",
    "veth",
    "vrf",
    "vxlan",
    "wireguard",
    "xfrm_interface",
];

/// The modules that are loaded, each before those that it depends on.
///
/// # Errors
///
/// If the kernel's list cannot be read.
pub fn loaded(files: &dyn NodeFiles) -> Result<Vec<String>, Refusal> {
    // The `procfs` crate is not used: it would lose the order, and it fails on the `-` that a
    // kernel which cannot unload modules prints in place of a count.
    let text = files::text(files, "/proc/modules".into())?.unwrap_or_default();
    Ok(text.lines().filter_map(|line| line.split_whitespace().next()).map(str::to_owned).collect())
}

/// Whether a module that is not [`loaded`] is a part of the kernel `release` itself.
///
/// # Errors
///
/// If the list of such modules cannot be read.
pub fn is_built_in(files: &dyn NodeFiles, release: &str, module: &str) -> Result<bool, Refusal> {
    // sysfs shows a built-in module only if it has parameters or a version.
    Ok(files.has(&Utf8Path::new("/sys/module").join(module))
        || is_in_index(files, release, "modules.builtin", module)?)
}

/// The module that a file such as `kernel/net/a-b.ko.zst` holds.
pub fn name_of_file(file: &str) -> Option<String> {
    let (name, _) = Utf8Path::new(file).file_name()?.split_once(".ko")?;
    Some(name.replace('-', "_"))
}

/// Whether the node has a file of the module for the kernel `release`.
pub(crate) fn is_loadable(
    files: &dyn NodeFiles,
    release: &str,
    module: &str,
) -> Result<bool, Refusal> {
    is_in_index(files, release, "modules.dep", module)
}

/// How a loaded module is in use, where the kernel does not count that use and `rmmod` would
/// succeed. The text is worded to follow the module's name.
pub(crate) fn uncounted_use(
    files: &dyn NodeFiles,
    module: &str,
) -> Result<Option<String>, Refusal> {
    if CARRY_TRAFFIC.contains(&module) {
        return Ok(Some("may carry the node's network traffic".to_owned()));
    }
    let drivers = Utf8Path::new("/sys/module").join(module).join("drivers");
    for name in files.list(&drivers).map_err(cannot("list", &drivers))? {
        let driver = drivers.join(name);
        let entries = files.list(&driver).map_err(cannot("list", &driver))?;
        let is_device = |entry: &&String| {
            *entry != "module" && files.link_target(&driver.join(entry)).is_some()
        };
        if let Some(device) = entries.iter().find(is_device) {
            return Ok(Some(format!("drives the device {device}")));
        }
    }
    Ok(None)
}

fn is_in_index(
    files: &dyn NodeFiles,
    release: &str,
    index: &str,
    module: &str,
) -> Result<bool, Refusal> {
    let path = Utf8Path::new("/lib/modules").join(release).join(index);
    let text = files::text(files, &path)?.unwrap_or_default();
    let mut names = text.lines().filter_map(|line| name_of_file(line.split(':').next()?));
    Ok(names.any(|name| name == module))
}
