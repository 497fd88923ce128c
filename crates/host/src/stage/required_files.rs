//! Checks that a staged revision has each file that its payload names.

use std::os::unix::fs::PermissionsExt;

use camino::Utf8Path;
use shimwright_api::Payload;
use shimwright_node_plan::facts::Daemon;
use shimwright_node_plan::placement::Placement;
use shimwright_node_plan::record::Engine;

use super::kata_config::files_named_by;
use super::offer::offer_of;
use crate::interface::error::Error;
use crate::node::context::Node;

/// The permission that a program needs: its owner may run it.
const EXECUTABLE: u32 = 0o100;
/// The permission that a config file needs: its owner may read it.
const READABLE: u32 = 0o400;

/// Fails if the payload names a file that is missing. containerd would load such a handler, and
/// fail only when a pod starts. Each handler's staged binary also gets the daemon's SELinux label.
pub(super) fn check_files(
    node: &Node,
    placement: &Placement,
    payload: &Payload,
    daemon: Option<&Daemon>,
) -> Result<(), Error> {
    let own_directory = placement.own_directory();
    // A file outside the revision is not checked if preInstall may yet put it there.
    let check = |user: &str, path: &Utf8Path, mode| match placement.staged(path) {
        None if payload.hooks.pre_install.is_some() && !path.starts_with(&own_directory) => Ok(()),
        _ => check_file(node, placement, user, path, mode),
    };
    for handler in &payload.handlers {
        let user = format!("handler {}", handler.name);
        let launcher = if handler.has_environment() { placement.binary(handler) } else { None };
        if launcher.is_some() {
            check(&user, Utf8Path::new("/bin/sh"), EXECUTABLE)?;
        }
        for binary in placement.named_binary(handler).into_iter().chain(launcher) {
            check(&user, &binary, EXECUTABLE)?;
            if let Some(daemon) = daemon
                && let Some(staged) = placement.staged(&binary)
            {
                node.root.copy_label(&daemon.own.path, &staged)?;
            }
        }
        if let Some(config_file) = &handler.config_file {
            let config_file = placement.resolve(config_file);
            check(&user, &config_file, READABLE)?;
            for path in files_named_by(node, placement, payload, &config_file)? {
                check(&format!("the config of {user}"), &path, READABLE)?;
            }
        }
    }
    for link in &payload.links {
        let target = placement.inside(link.target.as_str());
        if !placement.staged(&target).is_some_and(|staged| node.root.exists(staged)) {
            return Err(Error::MissingFile {
                user: format!("link {}", link.path),
                path: target,
                problem: "is not there",
            });
        }
    }
    if let Some(plugin) = &payload.device_plugin {
        offer_of(node, placement, plugin)?;
    }
    // Only containerd uses snapshotters.
    if daemon.is_some_and(|daemon| matches!(daemon.engine, Engine::Containerd { .. })) {
        for snapshotter in &payload.snapshotters {
            if let Some(program) = snapshotter.command.first() {
                check("a snapshotter", &placement.inside(program.as_str()), EXECUTABLE)?;
            }
        }
    }
    for service in &payload.services {
        if let Some(program) = service.command.first() {
            let user = format!("the service {}", service.name);
            check(&user, &placement.inside(program.as_str()), EXECUTABLE)?;
        }
    }
    for program in payload.checks.iter().filter_map(|own| own.command.first()) {
        // A check may run a program of the node's that the change itself brings, as through a link.
        let program = placement.inside(program.as_str());
        if placement.staged(&program).is_some() {
            check("a check", &program, EXECUTABLE)?;
        }
    }
    for hook in [&payload.hooks.pre_install, &payload.hooks.post_uninstall].into_iter().flatten() {
        if let Some(program) = hook.command.first() {
            check("a hook", &placement.inside(program.as_str()), EXECUTABLE)?;
        }
    }
    Ok(())
}

/// `user` is the part of the payload that needs the file, for the message.
fn check_file(
    node: &Node,
    placement: &Placement,
    user: &str,
    path: &Utf8Path,
    mode: u32,
) -> Result<(), Error> {
    let problem = match node.root.metadata(placement.staged(path).as_deref().unwrap_or(path)) {
        None => "is not there",
        Some(found) if !found.is_file() => "is not a file",
        Some(found) if found.permissions().mode() & mode == 0 => "lacks permission to be used",
        Some(_) => return Ok(()),
    };
    Err(Error::MissingFile { user: user.to_owned(), path: path.to_owned(), problem })
}
