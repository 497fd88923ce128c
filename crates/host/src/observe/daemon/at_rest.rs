//! Finds the daemon of a root in which nothing runs.

use shimwright_node_plan::discovery::{DaemonConfig, FoundDaemon, engine_of, guess_release};
use shimwright_node_plan::distribution;
use shimwright_node_plan::record::{Engine, Record};

use crate::interface::error::Error;
use crate::node::context::Node;

/// The daemon whose binary is installed in the root.
pub(super) fn installed_daemon(node: &Node) -> Result<FoundDaemon, Error> {
    let stated = node.settings.runtime_config.as_deref();
    let row = distribution::at_rest(stated, |path| node.root.exists(path));
    match row.binaries.iter().find(|path| node.root.exists(path)) {
        Some(binary) => {
            Ok(FoundDaemon { binary: binary.into(), config: DaemonConfig::at_rest(row, stated) })
        }
        None => Err(Error::NoBinary(node.root.mount_point().to_owned(), row.binaries.join(" or "))),
    }
}

/// Guesses the engine from the root's files alone, for a node whose binary cannot be asked.
pub(crate) fn guess_engine(node: &Node, record: &Record) -> Result<Engine, Error> {
    let root = &node.root;
    let stated = node.settings.runtime_config.as_deref();
    let row = distribution::at_rest(stated, |path| root.exists(path));
    let config = DaemonConfig::at_rest(row, stated);
    let release = guess_release(&config, root)?;
    Ok(engine_of(config, release, record, root, |path| root.is_read_only(path))?)
}
