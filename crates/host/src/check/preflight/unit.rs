//! Asks systemd what the daemon's unit would do at a restart.

use std::fs::File;
use std::io::Read;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_node_plan::preflight::{
    EnvironmentFile, UnitCheck, UnitCommand, UnitEnvironment, in_kill_mode, loss_of_state,
};
use shimwright_node_plan::record::{Manager, Service};

use crate::interface::error::Error;
use crate::sys::process::Process;
use crate::sys::root::Root;
use crate::sys::systemd::client::Systemd;

fn is_script(root: &Root, program: &Utf8Path) -> bool {
    let mut start = [0; 2];
    let read = root.local(program).and_then(|path| File::open(path)?.read_exact(&mut start));
    read.is_ok() && start == *b"#!"
}

/// Fails if someone has edited the unit so that the daemon would come back without its pods.
pub(crate) async fn check_unit(
    service: &Service,
    root: &Root,
    daemon: Process,
    check: UnitCheck,
) -> Result<(), Error> {
    if service.manager != Manager::Systemd {
        return Ok(());
    }
    let mut systemd = Systemd::connect(root).await?;
    let in_unit = systemd.command_of(&service.name).await?;
    let running = daemon.command_line();
    let command = UnitCommand::new(service, &in_unit, &running, |program| is_script(root, program));
    let Some(command) = command else { return Ok(()) };
    command.in_program(check, |program| root.real(program).ok() == daemon.executable().ok())?;
    let environment = unit_environment(service, &mut systemd, root, daemon).await?;
    Ok(command.in_flags(check, &environment)?)
}

async fn unit_environment(
    service: &Service,
    systemd: &mut Systemd,
    root: &Root,
    daemon: Process,
) -> Result<UnitEnvironment, Error> {
    let stated = systemd.environment_of(&service.name).await?;
    let read = |path: &Utf8PathBuf| EnvironmentFile {
        text: root.text(path).ok().flatten().unwrap_or_default(),
        is_edited: !root.exists(path) || root.has_changed_since(path, daemon.start_time()),
    };
    Ok(UnitEnvironment {
        loaded: daemon.environment(),
        in_unit: stated.variables,
        files: stated.files.iter().map(read).collect(),
    })
}

/// Whether stopping the service kills every process that the daemon has started.
pub(crate) async fn is_killed_with_its_cgroup(
    service: &Service,
    root: &Root,
) -> Result<bool, Error> {
    if service.manager != Manager::Systemd {
        return Ok(false);
    }
    Ok(Systemd::connect(root).await?.service(&service.name).await?.kills_its_cgroup())
}

/// Fails if systemd would delete containerd's `state`, without which it cannot find its pods again.
pub(crate) async fn ensure_state_is_kept(
    service: &Service,
    root: &Root,
    state: &Utf8Path,
) -> Result<(), Error> {
    if service.manager != Manager::Systemd {
        return Ok(());
    }
    let deleted = Systemd::connect(root).await?.folders_deleted_with(&service.name).await?;
    let state = root.real(state).unwrap_or_else(|_| state.to_owned());
    match loss_of_state(service, &state, &deleted) {
        Some(how) => Err(Error::Unsupported(how)),
        None => Ok(()),
    }
}

/// Checks the unit after we have made systemd reload it, since a reload also loads other people's
/// edits to the unit's files.
pub(crate) async fn check_reloaded_unit(
    service: &Service,
    root: &Root,
    daemon: Process,
) -> Result<(), Error> {
    in_kill_mode(service, is_killed_with_its_cgroup(service, root).await?)?;
    check_unit(service, root, daemon, UnitCheck::ButForConfig).await
}
