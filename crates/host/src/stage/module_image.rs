//! A module image: its files for this kernel, and the order in which they are loaded.

use std::collections::{BTreeMap, BTreeSet};

use camino::{Utf8Path, Utf8PathBuf};
use sha2::{Digest, Sha256};
use shimwright_api::{ModuleName, Payload, Pin, Variables};
use shimwright_artifact::Selection;
use shimwright_node_plan::files::files_under;
use shimwright_node_plan::placement::Placement;
use shimwright_node_plan::record::{Module, ModuleRole, StagedModules};

use super::download::{SelectedArtifact, digest_of};
use super::firmware::examine_firmware;
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::sys::kernel::running::Kernel;
use crate::sys::root::failed;

/// Where an image has its modules, in the layout of the Kernel Module Management operator (KMM).
const IN_IMAGE: &str = "opt/lib/modules";
/// Where a revision's directory has its modules.
pub(crate) const IN_REVISION: &str = "kernel-modules";

/// One step of the depth-first walk that puts each module after its dependencies.
enum WalkStep {
    Enter(String),
    /// The module's dependencies in the image are listed by now. `needs` are those outside the image.
    Leave {
        name: String,
        needs: Vec<String>,
    },
}

/// The module image for this node's kernel, with its tag resolved. If `known` is of the same image,
/// its digest is used and no registry is asked.
pub(crate) async fn find_module_image(
    node: &Node,
    payload: &Payload,
    variables: &Variables,
    known: Option<&Pin>,
) -> Result<Option<SelectedArtifact>, Error> {
    let release = &variables.kernel;
    // A root at rest has no kernel to get modules for.
    if Kernel::of(&node.root)?.is_none() {
        return Ok(None);
    }
    let Some(set) = payload.modules_for(release) else { return Ok(None) };
    let mut artifact = set
        .artifact(release, variables.arch)
        .map_err(|cause| Error::ImageName(release.clone(), cause))?;
    let known = known.filter(|pin| Some(&pin.image) == artifact.image.as_ref());
    artifact.digest = artifact.digest.or(known.map(|pin| pin.digest.clone()));
    if let (Some(image), None) = (&artifact.image, &artifact.digest) {
        // The registry is asked even for an image that the operator has built, since a deleted tag
        // is what starts a new build.
        let tagged = digest_of(node, &artifact, image).await.map_err(|error| match error {
            Error::Artifact(image, cause) if cause.is_not_found() => Error::ImageMissing(image),
            other => other,
        })?;
        let built = node.settings.built_images.iter().find(|built| built.image == *image);
        artifact.digest = Some(built.map_or(tagged, |built| built.digest.clone()));
    }
    let mut selection = Selection::default();
    selection.from = Utf8Path::new(IN_IMAGE).join(release).into();
    selection.to = Utf8Path::new(IN_REVISION).join(release).into();
    // A module image has links to the node's own modules, which only depmod needs.
    selection.skips_links = true;
    Ok(Some(SelectedArtifact { artifact, selection }))
}

/// Reads the modules that were unpacked into `unfinished`, and lists them in the order of loading.
pub(crate) async fn examine_modules(
    node: &Node,
    unfinished: &Utf8Path,
    placement: &Placement,
    payload: &Payload,
    image: Option<Pin>,
) -> Result<Option<StagedModules>, Error> {
    let Some(kernel) = Kernel::of(&node.root)? else { return Ok(None) };
    let Some(image) = image else { return Ok(None) };
    let Some(set) = payload.modules_for(&kernel.release) else { return Ok(None) };
    let files = module_files(node, unfinished)?;
    let firmware = match set.firmware_path {
        Some(_) => Some(examine_firmware(&node.root, unfinished, placement)?),
        None => None,
    };
    let mut steps: Vec<_> =
        set.load.iter().rev().map(|listed| WalkStep::Enter(listed.name.in_kernel())).collect();
    let mut seen = BTreeSet::new();
    let mut modules = Vec::new();
    while let Some(step) = steps.pop() {
        let (WalkStep::Enter(name) | WalkStep::Leave { name, .. }) = &step;
        let Some(file) = files.get(name) else {
            let path = format!("/{IN_IMAGE}/{}/**/{name}.ko", kernel.release).into();
            return Err(Error::MissingFile {
                user: "load".to_owned(),
                path,
                problem: "is not in the module image",
            });
        };
        let path = unfinished.join(file);
        match step {
            WalkStep::Enter(name) if seen.insert(name.clone()) => {
                let all = kernel.dependencies(&name, &path).await?.into_iter();
                let (inside, outside): (Vec<_>, _) =
                    all.partition(|dependency| files.contains_key(dependency));
                steps.push(WalkStep::Leave { name, needs: outside });
                steps.extend(inside.into_iter().rev().map(WalkStep::Enter));
            }
            WalkStep::Enter(_) => {}
            WalkStep::Leave { name, needs } => {
                let listed = set.load.iter().find(|listed| listed.name.in_kernel() == name);
                let content = node.root.local(&path).and_then(std::fs::read);
                modules.push(Module {
                    name,
                    file: placement.own_directory().join(file),
                    sha256: hex::encode(Sha256::digest(content.map_err(failed("read", &path))?)),
                    parameters: listed
                        .map(|listed| parameters(listed, &placement.variables))
                        .unwrap_or_default(),
                    role: match listed {
                        Some(listed) if listed.replace_in_tree => ModuleRole::Replacement,
                        Some(_) => ModuleRole::Listed,
                        None => ModuleRole::Dependency,
                    },
                    needs,
                    displaces: false,
                    replaces: listed
                        .map(|listed| listed.replaces.iter().map(ModuleName::in_kernel).collect())
                        .unwrap_or_default(),
                    replaced: Vec::new(),
                    firmware: firmware.clone(),
                });
            }
        }
    }
    Ok(Some(StagedModules { kernel: kernel.release, image, modules }))
}

/// Each module's file under `top`, by the module's name. As with depmod, a file in `updates` wins
/// over any other of that name, and one in `kernel` loses.
fn module_files(node: &Node, top: &Utf8Path) -> Result<BTreeMap<String, Utf8PathBuf>, Error> {
    let found = files_under(&node.root, &top.join(IN_REVISION))?;
    let mut files: Vec<_> = found.iter().filter_map(|file| file.strip_prefix(top).ok()).collect();
    files.sort_by_key(|file| {
        file.iter().nth(2).map(|folder| (folder == "updates", folder != "kernel"))
    });
    let name = |file: &Utf8Path| {
        let (name, rest) = file.file_name()?.split_once(".ko")?;
        let is_module = ["", ".gz", ".xz", ".zst"].contains(&rest);
        if is_module { Some(name.replace('-', "_")) } else { None }
    };
    Ok(files.into_iter().filter_map(|file| Some((name(file)?, file.to_owned()))).collect())
}

/// Each value is quoted, because the kernel gets a module's parameters as one line, which it splits
/// at spaces outside double quotes.
fn parameters(module: &shimwright_api::Module, variables: &Variables) -> Vec<String> {
    let values =
        module.parameters.iter().map(|(name, value)| (name, variables.expand(value.as_str())));
    values.map(|(name, value)| format!("{name}=\"{value}\"")).collect()
}
