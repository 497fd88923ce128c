//! Finds the daemon of a root in which nothing runs.

use shimwright_containerd_config::{Config, Release};
use shimwright_node_plan::distribution;
use shimwright_node_plan::distribution::Distribution;
use shimwright_node_plan::record::{Engine, Record};

use super::engine::{Found, Located, OLDEST_CRIO, engine_of};
use crate::interface::error::Error;
use crate::node::context::Node;

/// The daemon that a root's files suggest.
struct Suggestion {
    found: Found,
    distribution: Distribution,
}

fn suggested(node: &Node) -> Suggestion {
    let stated = node.settings.runtime_config.as_deref();
    let row = distribution::at_rest(stated, |path| node.root.exists(path));
    let found = if row == distribution::CRIO {
        Found::Crio { config: row.config.into(), drop_ins: distribution::CRIO_DROP_INS.into() }
    } else {
        Found::Containerd { config: stated.unwrap_or(row.config.into()).to_owned() }
    };
    Suggestion { found, distribution: row }
}

/// The daemon whose binary is installed in the root.
pub(super) fn installed_daemon(node: &Node) -> Result<Located, Error> {
    let Suggestion { found, distribution: row } = suggested(node);
    match row.binaries.iter().find(|path| node.root.exists(path)) {
        Some(binary) => Ok(Located { binary: binary.into(), found, process: None }),
        None => Err(Error::NoBinary(node.root.mount_point().to_owned(), row.binaries.join(" or "))),
    }
}

/// Guesses the engine without asking a binary. It assumes the oldest usual release that can read
/// the config.
pub(crate) fn guess_engine(node: &Node, record: &Record) -> Result<Engine, Error> {
    let found = suggested(node).found;
    let release = match &found {
        Found::Crio { .. } => OLDEST_CRIO,
        Found::Containerd { config } => {
            match Config::load(config, Release::OLDEST, &node.root)?.version() {
                ..=2 => Release::new(1, 7),
                3 => Release::new(2, 0),
                _ => Release::new(2, 3),
            }
        }
    };
    engine_of(node, found, release, record)
}
