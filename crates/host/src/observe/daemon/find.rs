//! Finds the container runtime from its CRI socket: its binary, its config and its service.

use camino::Utf8Path;
use shimwright_node_plan::discovery::{FoundDaemon, engine_of, ensure_not_sealed};
use shimwright_node_plan::facts::{Daemon, RunningDaemon};
use shimwright_node_plan::record::{DaemonBinary, Record, Replacement};

use super::at_rest::installed_daemon;
use super::running::{LiveDaemon, running_daemon};
use super::service::find_service;
use crate::interface::error::{Error, unsupported};
use crate::node::context::Node;

pub(crate) async fn find_daemon(node: &Node, record: &Record) -> Result<Daemon, Error> {
    ensure_not_sealed(&node.root)?;
    let (FoundDaemon { binary, config }, process) = match node.socket() {
        Some(socket) => {
            let LiveDaemon { found, process } = running_daemon(node, socket).await?;
            (found, Some(process))
        }
        None => (installed_daemon(node)?, None),
    };
    let examine = async |path: &Utf8Path| {
        let version = node.versions.of(&node.root, path, process).await?;
        let version =
            version.or_else(|cause| unsupported(format!("`{path} --version` {cause}")))?;
        Ok::<_, Error>(DaemonBinary { path: path.to_owned(), version })
    };
    let (binary, own) = match &record.replacement {
        // The daemon runs from the binary that we supplied. That binary is not asked for its
        // version, since its file may be gone or damaged. The node's own binary is asked, since an
        // upgrade of the OS may have changed it.
        Some(Replacement { supplied, own, .. })
            if node.root.real(&supplied.path).is_ok_and(|real| real == binary) =>
        {
            (supplied.clone(), examine(&own.path).await.unwrap_or(own.clone()))
        }
        _ => {
            let own = examine(&binary).await?;
            (own.clone(), own)
        }
    };
    let release = binary.version.release();
    let engine =
        engine_of(config, release, record, &node.root, |path| node.root.is_read_only(path))?;
    let running = match process.zip(node.socket()) {
        Some((process, socket)) => {
            let service = find_service(node, process, &engine, socket).await?;
            Some(RunningDaemon { process: process.id(), arguments: process.arguments().0, service })
        }
        None => None,
    };
    Ok(Daemon { binary, own, engine, running })
}
