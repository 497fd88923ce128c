//! What the daemon's systemd unit would do at a restart.

use std::fs::File;
use std::io::Read;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_node_plan::record::{Manager, Service};

use super::command;
use super::command::{CONFIG_FLAGS, EnvironmentFile, UnitEnvironment};
use crate::interface::error::Error;
use crate::interface::unloaded_edit::UnloadedEdit;
use crate::sys::process::Process;
use crate::sys::root::Root;
use crate::sys::systemd::client::Systemd;

/// How much of the unit's command must be as the running daemon's is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum UnitCheck {
    Whole,
    /// All but the config's flags and the program, which we have just changed ourselves.
    ButForConfig,
}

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
    let command = systemd.command_of(&service.name).await?;
    let running = daemon.command_line();
    let (Some((program, arguments)), Some((running_program, running_arguments))) =
        (command.split_first(), running.split_first())
    else {
        return Ok(());
    };
    // A script or a distribution gives the daemon its flags in its own way.
    let is_the_daemon = matches!(Utf8Path::new(program).file_name(), Some("containerd" | "crio"));
    if !service.is_its_own || !is_the_daemon || is_script(root, program.as_ref()) {
        return Ok(());
    }
    let is_same_program =
        program == running_program || root.real(program.as_ref()).ok() == daemon.executable().ok();
    if check == UnitCheck::Whole && !is_same_program {
        return Err(UnloadedEdit::new("the program in its unit", running_program, program).into());
    }
    let environment = unit_environment(service, &mut systemd, root, daemon).await?;
    let next = Vec::from_iter(arguments.iter().map(|word| environment.expand(word)));
    let ignored: &[&str] = if check == UnitCheck::Whole { &[] } else { &CONFIG_FLAGS };
    Ok(command::in_arguments(running_arguments, &next, ignored)?)
}

async fn unit_environment(
    service: &Service,
    systemd: &mut Systemd,
    root: &Root,
    daemon: Process,
) -> Result<UnitEnvironment, Error> {
    let (in_unit, paths) = systemd.environment_of(&service.name).await?;
    let read = |path: &Utf8PathBuf| EnvironmentFile {
        text: root.text(path).ok().flatten().unwrap_or_default(),
        is_edited: !root.exists(path) || root.has_changed_since(path, daemon.start_time()),
    };
    Ok(UnitEnvironment {
        loaded: daemon.environment(),
        in_unit,
        files: paths.iter().map(read).collect(),
    })
}

/// Whether stopping the service kills every process that the daemon has started.
pub(crate) async fn kills_its_cgroup(service: &Service, root: &Root) -> Result<bool, Error> {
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
    match deleted.iter().find(|folder| state.starts_with(Utf8Path::new("/run").join(folder))) {
        Some(folder) => Err(Error::Unsupported(format!(
            "{} has RuntimeDirectory={folder}, so a restart would make containerd lose its pods; set RuntimeDirectoryPreserve=yes",
            service.name
        ))),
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
    if kills_its_cgroup(service, root).await? {
        let setting = format!("KillMode of {}", service.name);
        return Err(UnloadedEdit::new(&setting, "process", "one that kills pods").into());
    }
    check_unit(service, root, daemon, UnitCheck::ButForConfig).await
}
