//! Puts a payload's artifacts and files in a directory.

use std::os::unix::fs::PermissionsExt;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Artifact, File, Name, Payload, Pin, Variables};
use shimwright_artifact::{KataShims, Selection, Store, Tree};
use shimwright_node_plan::artifact_history::{ArtifactHistory, history_of, pin_of};
use shimwright_node_plan::launcher;
use shimwright_node_plan::placement::Placement;
use shimwright_node_plan::record::Record;

use super::download::{SelectedArtifact, obtain, shown};
use super::firmware::select_firmware;
use super::kata_config::write_relocated;
use super::module_image::{find_module_image, unpack_error};
use crate::interface::cause::{Cause, in_context};
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::observe::disk::reserve::reserve_for;
use crate::sys::root::failed;

/// What is known of where a revision's artifacts come from.
pub(super) struct FillContext<'a> {
    pub(super) record: &'a Record,
    pub(super) name: &'a Name,
    /// Every artifact is in the store, with its signature checked.
    pub(super) is_downloaded: bool,
    /// The digest that the module image's tag had at the download, or at the last staging.
    pub(super) known_modules: Option<Pin>,
}

/// Makes `path` anew, with the payload's artifacts and files. Returns the module image that it
/// unpacked, if any.
pub(super) async fn fill_directory(
    node: &Node,
    path: &Utf8Path,
    placement: &Placement,
    payload: &Payload,
    context: &FillContext<'_>,
    store: &mut Store,
) -> Result<Option<Pin>, Error> {
    node.root.remove(path)?;
    node.root.create_directory(path)?;
    let local = node.root.local(path).map_err(failed("open", path))?;
    let of_tree = |cause| Error::Artifact(format!("in {path}"), cause);
    let mut tree =
        Tree::open_keeping(&local, reserve_for(node, &placement.directory)).map_err(of_tree)?;
    let variables = &placement.own_variables();
    let known_modules = context.known_modules.as_ref();
    let module_image = find_module_image(node, payload, variables, known_modules).await?;
    let pin = module_image.as_ref().and_then(|image| pin_of(&image.artifact));
    // A new kernel since the download has another image, whose signature is still unchecked.
    let is_downloaded = context.is_downloaded && (pin.is_none() || pin.as_ref() == known_modules);
    let mut parts = Vec::new();
    for artifact in placement.artifacts(payload)? {
        let selection = selection_of(artifact, variables);
        parts.push(SelectedArtifact { artifact: artifact.clone(), selection, module_field: None });
    }
    let firmware =
        module_image.as_ref().and_then(|image| select_firmware(payload, &variables.kernel, image));
    parts.extend(module_image.into_iter().chain(firmware));
    for SelectedArtifact { artifact, selection, module_field } in parts {
        let history = if is_downloaded {
            ArtifactHistory::Downloaded
        } else {
            history_of(context.record, context.name, &artifact)
        };
        let verified = obtain(node, &artifact, variables, history, &tree, store).await?;
        let unpack = move || tree.unpack(verified, &selection).map(|()| tree);
        tree = blocking(path, unpack)
            .await?
            .map_err(|cause| unpack_error(shown(&artifact), module_field, cause))?;
    }
    for file in &payload.files {
        write_file(node, &mut tree, file, variables)?;
    }
    for file in launcher::files(placement, payload)? {
        tree.write(file.path.as_std_path(), file.text.as_bytes(), file.mode).map_err(of_tree)?;
    }
    tree.finish().map(|()| pin).map_err(of_tree)
}

/// Writes one of the payload's `files`, from its `content` or its `copyFrom`.
fn write_file(
    node: &Node,
    tree: &mut Tree,
    file: &File,
    variables: &Variables,
) -> Result<(), Error> {
    let refuse = |cause: Cause| Error::Files(file.path.to_string(), cause);
    let relative_to_tree = |path: &str| {
        let path = Utf8PathBuf::from(variables.expand(path));
        path.strip_prefix(&variables.root).map(Utf8Path::to_owned).unwrap_or(path.clone())
    };
    let path = relative_to_tree(file.path.as_str());
    let with_execute = |mode: u32| if file.executable { mode | (mode & 0o444) >> 2 } else { mode };
    let written = match (&file.content, &file.copy_from) {
        (_, Some(source)) => {
            let source = relative_to_tree(source.as_str());
            let CopySource { opened, mode } = match open_source(node, tree, &source) {
                Err(cause) if file.optional && cause.kind() == std::io::ErrorKind::NotFound => {
                    return Ok(());
                }
                other => other.map_err(|cause| {
                    refuse(in_context(format!("cannot read its copyFrom, {source}"), cause))
                })?,
            };
            if file.kata_config {
                let root = Utf8Path::new(&variables.root);
                return write_relocated(tree, &path, opened, with_execute(mode), root);
            }
            // The copy keeps its source's mode: it may be a key, which no more users may read than
            // before.
            tree.write(path.as_ref(), opened, with_execute(mode))
        }
        (content, None) => {
            let text = variables.expand(content.as_ref().map_or("", |content| content.as_str()));
            tree.write(path.as_ref(), text.as_bytes(), with_execute(0o644))
        }
    };
    written.map_err(|cause| match cause {
        shimwright_artifact::Error::Write(_, cause) => failed("write", &path)(cause),
        cause => refuse(cause.into()),
    })
}

/// The file that a `copyFrom` names.
struct CopySource {
    opened: std::fs::File,
    mode: u32,
}

/// Opens the source of a `copyFrom`. An absolute `path` is on the node, and a relative one is in
/// `tree`.
fn open_source(node: &Node, tree: &Tree, path: &Utf8Path) -> std::io::Result<CopySource> {
    let opened = if path.is_absolute() {
        // A pipe would never open, and a device never end.
        if node.root.metadata(path).is_some_and(|metadata| !metadata.is_file()) {
            return Err(std::io::Error::other("it is not a file"));
        }
        std::fs::File::open(node.root.local(path)?)?
    } else {
        tree.open_file(path.as_std_path())?
    };
    let mode = opened.metadata()?.permissions().mode();
    Ok(CopySource { opened, mode })
}

fn selection_of(artifact: &Artifact, variables: &Variables) -> Selection {
    let expand = |path: &shimwright_api::InnerPath| variables.expand(path.as_str());
    let mut selection = Selection::default();
    selection.unpack = artifact.unpack.iter().map(expand).collect();
    if !artifact.kata_shims.is_empty() {
        let names = artifact.kata_shims.iter().map(Name::to_string).collect();
        selection.kata_shims = Some(KataShims::new(names, &variables.arch.to_string()));
    }
    selection.from = artifact.from.as_ref().map(expand).unwrap_or_default().into();
    selection.to = artifact.to.as_ref().map(expand).unwrap_or_default().into();
    selection
}

/// Runs slow disk work on a thread of its own. `path` is named in the error if that thread dies.
pub(super) async fn blocking<T: Send + 'static>(
    path: &Utf8Path,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| failed("write", path)(cause.into()))
}
