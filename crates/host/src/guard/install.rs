//! Puts the guard's program and its boot-time services on the node.

use std::fs::File;
use std::io::Cursor;

use camino::Utf8PathBuf;
use shimwright_node_plan::facts::Daemon;
use shimwright_node_plan::record::Record;
use shimwright_node_plan::units;

use super::heartbeat::Guard;
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::store::record::create_directories;
use crate::sys::manager::manager_of;
use crate::sys::root::failed;
use crate::sys::selinux;

/// The guard's copy of the installer, relative to the install root.
const PROGRAM: &str = ".bin/shimwright-installer";

/// Where the guard's program is, if the node has one.
pub(crate) fn recorded_program(record: &Record) -> Option<&Utf8PathBuf> {
    record.tools.iter().find(|tool| tool.ends_with(PROGRAM))
}

/// Puts the program and the boot-time services on the node, where they stay until the last
/// runtime goes. `None` if the node is not live, or the settings name no recovery program.
pub(crate) fn install_guard(
    node: &Node,
    record: &mut Record,
    daemon: Option<&Daemon>,
    loads_modules: bool,
) -> Result<Option<Guard>, Error> {
    let (Some(source), Some(socket)) = (&node.settings.recovery_program, node.socket()) else {
        return Ok(None);
    };
    let root = &node.root;
    let program = match recorded_program(record) {
        Some(recorded) => recorded.clone(),
        None => node.install_root()?.join(PROGRAM),
    };
    let recovery =
        daemon.and_then(Daemon::service).and_then(|service| units::at_boot(service, &program));
    let mut boot_services = Vec::from_iter(recovery);
    if loads_modules {
        boot_services.extend(units::modules_at_boot(manager_of(root), &program));
    }
    if selinux::is_enabled(root) {
        boot_services.extend(units::labels_at_boot(manager_of(root), &program));
    }
    record.tools.insert(program.clone());
    for service in &boot_services {
        record.tools.extend([service.path.clone(), service.link.clone()]);
    }
    let folders =
        Vec::from_iter(record.tools.iter().filter_map(|tool| Some(tool.parent()?.to_owned())));
    create_directories(root, record, &folders)?;

    let content = File::open(source).map_err(failed("copy the installer to", &program))?;
    root.ensure_file(&program, content, 0o755)?;
    selinux::label_as_program(root, &program)?;
    for service in boot_services {
        root.ensure_file(&service.path, Cursor::new(service.text), service.mode)?;
        if root.link(&service.link).as_ref() != Some(&service.path) {
            root.set_link(&service.link, &service.path)?;
        }
    }
    Ok(Some(Guard { program, socket: socket.clone() }))
}
