//! Writes and reads those of a payload's `files` that are configs of Kata's.

use std::io::{self, Read};

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::Payload;
use shimwright_artifact::Tree;
use shimwright_node_plan::kata_config::{KataConfig, relocate};
use shimwright_node_plan::placement::Placement;

use crate::interface::cause::in_context;
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::sys::root::failed;

/// Writes the config `source` to `path` in `tree`, with its paths moved into `root`.
pub(super) fn write_relocated(
    tree: &mut Tree,
    path: &Utf8Path,
    source: impl Read,
    mode: u32,
    root: &Utf8Path,
) -> Result<(), Error> {
    let text = io::read_to_string(source).map_err(|cause| {
        Error::Files(path.to_string(), in_context("cannot read its copyFrom", cause))
    })?;
    let relocated = relocate(&text, root).map_err(|cause| not_toml(path, cause))?;
    write(tree, path, &relocated.text, mode)?;
    for script in &relocated.scripts {
        write(tree, &script.path, &script.text, script.mode)?;
    }
    Ok(())
}

fn write(tree: &mut Tree, path: &Utf8Path, text: &str, mode: u32) -> Result<(), Error> {
    tree.write(path.as_std_path(), text.as_bytes(), mode).map_err(|cause| match cause {
        shimwright_artifact::Error::Write(_, cause) => failed("write", path)(cause),
        cause => Error::Files(path.to_string(), cause.into()),
    })
}

/// The files that a handler's `config_file` names, with its drop-ins. None, unless it is one of the
/// payload's `files` that has `kataConfig`.
pub(super) fn files_named_by(
    node: &Node,
    placement: &Placement,
    payload: &Payload,
    config_file: &Utf8Path,
) -> Result<Vec<Utf8PathBuf>, Error> {
    let mut configs = payload.files.iter().filter(|file| file.kata_config);
    let is_kata_config = configs.any(|file| placement.inside(file.path.as_str()) == config_file);
    let staged = match placement.staged(config_file) {
        Some(staged) if is_kata_config => staged,
        _ => return Ok(Vec::new()),
    };
    let folder = staged.with_file_name("config.d");
    let mut drop_ins = node.root.names(&folder)?;
    drop_ins.sort();
    let mut config = KataConfig::default();
    for path in std::iter::once(staged).chain(drop_ins.iter().map(|name| folder.join(name))) {
        let text = node.root.text(&path)?.unwrap_or_default();
        config.add(&text).map_err(|cause| not_toml(&path, cause))?;
    }
    // A link of the payload's leads to this revision only after the switch.
    let behind_link = |path: &Utf8Path| {
        payload.links.iter().find_map(|link| {
            let rest = path.strip_prefix(placement.inside(link.path.as_str())).ok()?;
            let target = placement.inside(link.target.as_str()).join(rest);
            Some(target.components().collect::<Utf8PathBuf>())
        })
    };
    let named = config.named_files().into_iter();
    Ok(named.map(|path| behind_link(path).unwrap_or_else(|| path.to_owned())).collect())
}

fn not_toml(path: &Utf8Path, mut cause: toml::de::Error) -> Error {
    // The message would quote the file, which may hold a proxy's password.
    cause.set_input(None);
    Error::Files(path.to_string(), in_context("Kata cannot read it, since it is not TOML", cause))
}
