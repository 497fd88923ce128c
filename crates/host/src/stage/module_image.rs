//! Finds the module image for this node's kernel, and reads the modules that were unpacked from it.

use std::collections::BTreeMap;

use camino::Utf8Path;
use sha2::{Digest, Sha256};
use shimwright_api::{Payload, Pin, Variables};
use shimwright_artifact::Selection;
use shimwright_node_plan::modules::image::{
    IN_REVISION, UnpackedModule, in_load_order, module_files,
};
use shimwright_node_plan::placement::Placement;
use shimwright_node_plan::record::StagedModules;

use super::download::{SelectedArtifact, digest_of};
use super::firmware::examine_firmware;
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::sys::kernel::running::Kernel;
use crate::sys::root::failed;

/// Where an image has its modules, in the layout of the Kernel Module Management operator (KMM).
const IN_IMAGE: &str = "opt/lib/modules";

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
    Ok(Some(SelectedArtifact { artifact, selection, module_field: Some("load") }))
}

/// Says why an artifact was not unpacked. A folder that a module image lacks is blamed on
/// `module_field`.
pub(super) fn unpack_error(
    artifact: &str,
    module_field: Option<&str>,
    cause: shimwright_artifact::Error,
) -> Error {
    match (module_field, cause) {
        (Some(field), shimwright_artifact::Error::NoMatch { path, .. }) => Error::MissingFile {
            user: field.to_owned(),
            path: format!("/{}", path.strip_prefix(".").unwrap_or(&path).display()).into(),
            problem: "is not in the module image",
        },
        (_, cause) => Error::Artifact(artifact.to_owned(), cause),
    }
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
    let files = module_files(&node.root, unfinished)?;
    let firmware = match set.firmware_path {
        Some(_) => Some(examine_firmware(&node.root, unfinished, placement)?),
        None => None,
    };
    let mut unpacked = BTreeMap::new();
    let mut pending = Vec::from_iter(set.load.iter().rev().map(|listed| listed.name.in_kernel()));
    while let Some(name) = pending.pop() {
        if unpacked.contains_key(&name) {
            continue;
        }
        let Some(file) = files.get(&name) else {
            let path = format!("/{IN_IMAGE}/{}/**/{name}.ko", kernel.release).into();
            return Err(Error::MissingFile {
                user: "load".to_owned(),
                path,
                problem: "is not in the module image",
            });
        };
        let path = unfinished.join(file);
        let dependencies = kernel.dependencies(&name, &path).await?;
        let in_image = dependencies.iter().filter(|dependency| files.contains_key(*dependency));
        pending.extend(in_image.rev().cloned());
        let content = node.root.local(&path).and_then(std::fs::read);
        let sha256 = hex::encode(Sha256::digest(content.map_err(failed("read", &path))?));
        let file = placement.own_directory().join(file);
        unpacked.insert(name, UnpackedModule { file, sha256, dependencies });
    }
    let modules = in_load_order(&set.load, &unpacked, &placement.variables, firmware.as_ref());
    Ok(Some(StagedModules { kernel: kernel.release, image, modules }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_the_module_image_lacks_is_blamed_on_the_mappings_own_field() {
        let message = |module_field: Option<&str>| {
            let path = "./frimware".into();
            let cause = shimwright_artifact::Error::NoMatch { field: "from", path };
            unpack_error("image", module_field, cause).to_string()
        };
        let of_firmware = message(Some("firmwarePath"));
        assert!(of_firmware.starts_with("firmwarePath needs /frimware, "), "{of_firmware}");
        assert!(message(None).contains("from \"./frimware\""));
    }
}
