//! Builds a revision's directory beside the live one, before a switch.

use std::collections::BTreeSet;

use camino::Utf8Path;
use shimwright_api::{Name, Payload};
use shimwright_artifact::Store;
use shimwright_node_plan::eligibility::supplied_containerd;
use shimwright_node_plan::facts::Daemon;
use shimwright_node_plan::needs::files_of;
use shimwright_node_plan::paths::CURRENT;
use shimwright_node_plan::placement::Placement;
use shimwright_node_plan::record::{Directory, Inventory, Origin, Record, salvaged};
use shimwright_node_plan::variables::expansions;

use super::cache::{keep_downloads, open_store, store_with};
use super::fill::{FillContext, blocking, fill_directory};
use super::incoming::{Purpose, discard_incoming, receipt_for};
use super::module_image::examine_modules;
use super::required_files::check_files;
use super::selinux::{label_revision, label_runtime};
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::node::versions::{VersionAnswer, ask_version};
use crate::observe::facts::{Noted, note_cgroup_driver};
use crate::observe::kubelet_root::note_kubelet_root;
use crate::store::checksums::{FreshCopy, first_damaged, has_checksums, save_checksums};
use crate::store::inventory::take_inventory;
use crate::store::record::{create_directories, save_record};
use crate::sys::isolated_daemon::IsolatedDaemon;
use crate::sys::kernel::running::Kernel;
use crate::sys::root::failed;

/// The folder in which a revision is built. It is renamed only when whole, so a crash leaves no
/// half revision.
const UNFINISHED: &str = "unfinished";

/// Makes sure that all the files of `payload` are on the node. Nothing live changes.
pub(crate) async fn stage_revision(
    node: &Node,
    record: &mut Record,
    name: &Name,
    payload: &Payload,
    daemon: Option<&Daemon>,
) -> Result<(), Error> {
    // The sources of a salvaged runtime are unknown, so its files stay as they are until its
    // manifest is applied.
    if salvaged::is_salvaged(payload) {
        return label_runtime(node, record, name, payload, daemon);
    }
    let engine = daemon.map(|daemon| &daemon.engine);
    if note_cgroup_driver(node, record, name, payload, engine).await? == Noted::Changed {
        save_record(&node.root, record)?;
    }
    if note_kubelet_root(node, record, name, payload)? == Noted::Changed {
        save_record(&node.root, record)?;
    }
    let placement = node.place(record, name, payload)?;
    // Fails early if no artifact is for this architecture.
    placement.artifacts(payload)?;
    if files_of(payload).is_some() {
        Inventory::ensure_understood(&node.root, &placement.directory)?;
        claim_directory(node, record, name, &placement.directory)?;
        ensure_checksums(node, record, name, &placement, payload).await;
        if !is_whole(node, &placement, payload).await? {
            let mut store = open_store(node, record, name)?;
            let built =
                build_revision(node, record, name, &placement, payload, daemon, &mut store).await;
            let mut kept = needed_downloads(node, record, name);
            if built.is_ok() {
                kept.extend(store.used().iter().cloned());
            }
            keep_downloads(node, name, &kept);
            discard_incoming(node, name, Purpose::Repair);
            built?;
        }
    }
    check_files(node, &placement, payload, daemon)?;
    label_runtime(node, record, name, payload, daemon)
}

/// Whether the revision's directory has all that staging would put there now.
pub(crate) async fn is_whole(
    node: &Node,
    placement: &Placement,
    payload: &Payload,
) -> Result<bool, Error> {
    let directory = placement.own_directory();
    let Some(inventory) = Inventory::load(&node.root, &directory) else { return Ok(false) };
    Ok(inventory.origin.texts == variable_values(node, placement, payload)?
        && first_damaged(node, &directory).await?.is_none())
}

/// Gives checksums to a revision that has none, and touches none of its files. If the disk has
/// no room for them, the runtime still works, so that is no failure.
pub(crate) async fn ensure_checksums(
    node: &Node,
    record: &Record,
    name: &Name,
    placement: &Placement,
    payload: &Payload,
) {
    let directory = placement.own_directory();
    if has_checksums(&node.root, &directory) {
        return;
    }
    let Some(inventory) = Inventory::load(&node.root, &directory) else { return };
    let unfinished = placement.directory.join(UNFINISHED);
    let take = async {
        // The installed files may be damaged already, so a checksum from the downloads wins.
        let copy = match build_copy(node, record, name, placement, payload, &inventory.origin).await
        {
            Ok(copy) => copy,
            Err(error) => {
                tracing::warn!(%error, "taking {directory} for whole as it is");
                node.root.remove(&unfinished)?;
                None
            }
        };
        let is_built = copy.is_some();
        let saved = save_checksums(node, &directory, copy).await;
        if is_built {
            node.root.remove(&unfinished)?;
        }
        saved
    };
    if let Err(error) = take.await {
        tracing::warn!(%error, "could not keep the checksums of {directory}");
    }
}

/// Builds a throwaway copy of a revision in [`UNFINISHED`], from the downloads that the node has
/// kept. `None` if those are gone, or the copy would say nothing of the installed files.
async fn build_copy(
    node: &Node,
    record: &Record,
    name: &Name,
    placement: &Placement,
    payload: &Payload,
    origin: &Origin,
) -> Result<Option<FreshCopy>, Error> {
    // A hook may have changed the files on purpose.
    if payload.hooks.pre_install.is_some()
        || salvaged::is_salvaged(payload)
        || origin.texts != variable_values(node, placement, payload)?
    {
        return Ok(None);
    }
    let Some(mut store) = store_with(node, name, &origin.downloads) else { return Ok(None) };
    let known_modules = origin.modules.as_ref().map(|staged| staged.image.clone());
    let context = FillContext { record, name, is_downloaded: true, known_modules };
    let directory = placement.directory.join(UNFINISHED);
    fill_directory(node, &directory, placement, payload, &context, &mut store).await?;
    // The source of a `copyFrom` is read once for each revision, and may have changed since.
    let mut unreliable = BTreeSet::new();
    for file in payload.files.iter().filter(|file| file.copy_from.is_some()) {
        if let Some(copied) = placement.staged(&placement.inside(file.path.as_str()))
            && let Ok(path) = copied.strip_prefix(placement.own_directory())
        {
            unreliable.insert(path.to_owned());
        }
    }
    Ok(Some(FreshCopy { directory, unreliable }))
}

/// The values that a revision's files depend on, and that can change on one node. When one changes,
/// the revision is built anew.
fn variable_values(
    node: &Node,
    placement: &Placement,
    payload: &Payload,
) -> Result<Vec<String>, Error> {
    let mut texts = expansions(payload, &placement.variables);
    if !payload.kernel_modules.is_empty() {
        texts.extend(Kernel::of(&node.root)?.map(|kernel| kernel.release));
    }
    Ok(texts)
}

/// Makes the revision's directory anew.
async fn build_revision(
    node: &Node,
    record: &Record,
    name: &Name,
    placement: &Placement,
    payload: &Payload,
    daemon: Option<&Daemon>,
    store: &mut Store,
) -> Result<(), Error> {
    let unfinished = placement.directory.join(UNFINISHED);
    let receipt = receipt_for(node, name, payload);
    let is_downloaded = receipt.is_some();
    let known_modules = (receipt.and_then(|receipt| receipt.module_image))
        .or_else(|| record.modules.get(name).map(|staged| staged.image.clone()));
    let context = FillContext { record, name, is_downloaded, known_modules };
    let module_image =
        fill_directory(node, &unfinished, placement, payload, &context, store).await?;
    let origin = Origin {
        texts: variable_values(node, placement, payload)?,
        downloads: store.used().clone(),
        containerd: examine_supplied(node, &unfinished, placement, payload, daemon).await,
        modules: examine_modules(node, &unfinished, placement, payload, module_image).await?,
    };
    seal_directory(node, placement, &unfinished, origin).await?;
    node.root.replace_directory(&unfinished, &placement.own_directory())
}

/// The downloads that the installed revision was made from, and those of a revision that is staged
/// and waits for its turn.
pub(crate) fn needed_downloads(node: &Node, record: &Record, name: &Name) -> BTreeSet<String> {
    let Some(directory) = record.directories.get(name) else { return BTreeSet::new() };
    let live = record.runtimes.get(name).and_then(files_of);
    (live.iter().chain(&directory.staged))
        .filter_map(|revision| Inventory::load(&node.root, &directory.path.join(revision.as_str())))
        .flat_map(|inventory| inventory.origin.downloads)
        .collect()
}

/// Records `path` as the runtime's directory. Removal deletes all of it, so this fails if someone
/// else has files there.
fn claim_directory(
    node: &Node,
    record: &mut Record,
    name: &Name,
    path: &Utf8Path,
) -> Result<(), Error> {
    if !record.directories.contains_key(name) {
        // A directory with an inventory is ours, from before the record was lost.
        let is_ours = Inventory::load(&node.root, &path.join(CURRENT)).is_some();
        if !is_ours && !node.root.names(path)?.is_empty() {
            return Err(Error::Occupied(path.to_owned()));
        }
        let directory = Directory { path: path.to_owned(), ..Directory::default() };
        record.directories.insert(name.clone(), directory);
    }
    create_directories(&node.root, record, &[path.to_owned()])
}

/// Finishes a revision's directory: writes its inventory, SELinux labels and checksums, and flushes
/// it to disk.
async fn seal_directory(
    node: &Node,
    placement: &Placement,
    path: &Utf8Path,
    origin: Origin,
) -> Result<(), Error> {
    take_inventory(&node.root, path, origin)?;
    label_revision(&node.root, &placement.directory, path)?;
    let local = node.root.local(path).map_err(failed("open", path))?;
    let flush = move || std::io::Result::Ok(nix::unistd::syncfs(std::fs::File::open(local)?)?);
    // The files are hashed while the disk writes them. The file of checksums has a flush of its own.
    let (flushed, saved) = tokio::join!(blocking(path, flush), save_checksums(node, path, None));
    flushed?.map_err(failed("write", path)).and(saved)
}

/// Asks the containerd that is staged in `directory` for its version, if the payload supplies one.
async fn examine_supplied(
    node: &Node,
    directory: &Utf8Path,
    placement: &Placement,
    payload: &Payload,
    daemon: Option<&Daemon>,
) -> Option<VersionAnswer> {
    let path = supplied_containerd(placement, directory, payload)?;
    let live = daemon?.running.as_ref().map(|running| running.process.into());
    if !node.root.exists(&path) {
        return Some(Err("it is not there; check replaceContainerd.path".to_owned()));
    }
    Some(match ask_version(&IsolatedDaemon::new(&node.root, &path, live)).await {
        Ok(answer) => answer.map_err(|cause| format!("its --version {cause}")),
        Err(error) => Err(error.to_string()),
    })
}
