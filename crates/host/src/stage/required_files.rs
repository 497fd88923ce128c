//! Checks that a staged revision has each file that its payload names.

use std::os::unix::fs::PermissionsExt;

use camino::Utf8Path;
use shimwright_api::Payload;
use shimwright_node_plan::facts::Daemon;
use shimwright_node_plan::placement::Placement;
use shimwright_node_plan::required_files::{Required, may_come_from_hook, required_files};

use super::kata_config::files_named_by;
use super::offer::offer_of;
use crate::interface::error::Error;
use crate::node::context::Node;

/// The permission that a program needs: its owner may run it.
const EXECUTABLE: u32 = 0o100;
/// The permission that a config file needs: its owner may read it.
const READABLE: u32 = 0o400;

/// Fails if the payload names a file that is missing. containerd would load such a handler, and
/// fail only when a pod starts.
pub(super) fn check_files(
    node: &Node,
    placement: &Placement,
    payload: &Payload,
    daemon: Option<&Daemon>,
) -> Result<(), Error> {
    let engine = daemon.map(|daemon| &daemon.engine);
    for required in required_files(placement, payload, engine) {
        match required {
            Required::Program { user, path } => {
                check_file(node, placement, &user, &path, EXECUTABLE)?
            }
            Required::Config { user, path } => {
                check_config(node, placement, payload, &user, &path)?
            }
            Required::LinkTarget { user, path } => {
                if !placement.staged(&path).is_some_and(|staged| node.root.exists(staged)) {
                    return Err(Error::MissingFile { user, path, problem: "is not there" });
                }
            }
            Required::Mounts(plugin) => {
                offer_of(node, placement, plugin)?;
            }
        }
    }
    Ok(())
}

/// Checks a handler's config file, and each file that the config names in turn.
fn check_config(
    node: &Node,
    placement: &Placement,
    payload: &Payload,
    user: &str,
    config_file: &Utf8Path,
) -> Result<(), Error> {
    check_file(node, placement, user, config_file, READABLE)?;
    for path in files_named_by(node, placement, payload, config_file)? {
        if !may_come_from_hook(placement, payload, &path) {
            check_file(node, placement, &format!("the config of {user}"), &path, READABLE)?;
        }
    }
    Ok(())
}

/// Fails unless `path` is a file with the permission `mode`. `user` is the part of the payload that
/// needs the file, for the message.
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
