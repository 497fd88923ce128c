//! Which daemon a node has, and what writes its config.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_containerd_config::{Generator, Release};
use shimwright_node_plan::distribution;
use shimwright_node_plan::distribution::Limit;
use shimwright_node_plan::record::{Engine, Record};

use crate::interface::error::{Error, unsupported};
use crate::node::context::Node;
use crate::sys::process::Process;

/// The first CRI-O that lists its handlers.
pub(super) const OLDEST_CRIO: Release = Release::new(1, 30);

/// A daemon whose release is not known yet.
pub(super) enum Found {
    Containerd { config: Utf8PathBuf },
    Crio { config: Utf8PathBuf, drop_ins: Utf8PathBuf },
}

/// The engine of a daemon whose release is now known. It fails if that release is too old.
pub(super) fn engine_of(
    node: &Node,
    found: Found,
    release: Release,
    record: &Record,
) -> Result<Engine, Error> {
    let (name, oldest) = match found {
        Found::Containerd { .. } => ("containerd", Release::OLDEST),
        Found::Crio { .. } => ("CRI-O", OLDEST_CRIO),
    };
    if release < oldest {
        return unsupported(format!("{name} {release} is too old; upgrade to {oldest}"));
    }
    Ok(match (found, &record.engine) {
        (Found::Crio { config, drop_ins }, _) => Engine::Crio { release, config, drop_ins },
        // containerd runs from our copy of a read-only config. The engine still names the original,
        // from which the copy is made anew each time.
        (
            Found::Containerd { config: loaded },
            Some(Engine::Containerd {
                config,
                generator: generator @ Some(Generator::Image(copy)),
                ..
            }),
        ) if loaded == *copy => {
            Engine::Containerd { release, config: config.clone(), generator: generator.clone() }
        }
        (Found::Containerd { config }, _) => {
            Engine::Containerd { release, generator: generator_of(node, &config)?, config }
        }
    })
}

/// What writes `config`, if a program does. It fails for a read-only config that has no way around.
fn generator_of(node: &Node, config: &Utf8Path) -> Result<Option<Generator>, Error> {
    if !node.root.is_read_only(config) {
        Ok(Generator::of(config, &node.root)?)
    } else if let Some(Limit::ConfigIsCopiedTo(copy)) = distribution::limit_of(&system_id(node)) {
        Ok(Some(Generator::Image(copy.into())))
    } else {
        unsupported(format!(
            "{config} is on a read-only file system; add the runtime to the OS image, and use an `existing` class"
        ))
    }
}

/// The `ID` of os-release(5).
pub(super) fn system_id(node: &Node) -> String {
    let files = ["/etc/os-release", "/usr/lib/os-release"].into_iter();
    let text = files.filter_map(|path| node.root.text(path.into()).ok()?).next();
    let id = text.iter().flat_map(|text| text.lines()).find_map(|line| line.strip_prefix("ID="));
    id.unwrap_or_default().trim_matches(['"', '\'', ' ']).to_owned()
}

/// A daemon that has been found, and not yet asked anything.
pub(super) struct Located {
    pub(super) binary: Utf8PathBuf,
    pub(super) found: Found,
    /// `None` in a root at rest.
    pub(super) process: Option<Process>,
}
