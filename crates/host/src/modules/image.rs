//! A module image: its files for this kernel, and the order in which they are loaded.

use std::collections::{BTreeMap, BTreeSet};

use camino::{Utf8Path, Utf8PathBuf};
use sha2::{Digest, Sha256};
use shimwright_api::{Artifact, Payload, Pin, Variables};
use shimwright_artifact::Selection;

use super::{Kernel, Loadout, Module, Role};
use crate::placement::Placement;
use crate::root::failed;
use crate::{Error, Host};

/// As KMM lays an image out.
const IN_IMAGE: &str = "opt/lib/modules";
pub(crate) const IN_REVISION: &str = "kernel-modules";

enum Visit {
    Enter(String),
    /// All that it depends on has its place by now.
    Leave(String, Vec<String>),
}

impl Host {
    /// The image for this node with its tag resolved, and the part of it to take.
    pub(crate) async fn module_image(
        &self,
        payload: &Payload,
        variables: &Variables,
        known: Option<&Pin>,
    ) -> Result<Option<(Artifact, Selection)>, Error> {
        let release = &variables.kernel;
        let Some(set) = Kernel::of(&self.root)?.and_then(|_| payload.modules_for(release)) else {
            return Ok(None);
        };
        let mut artifact = set.artifact(release, variables.arch).map_err(|cause| {
            Error::Unsupported(format!("the kernel {release} makes no image's name: {cause}"))
        })?;
        let known = known.filter(|it| Some(&it.image) == artifact.image.as_ref());
        artifact.digest = artifact.digest.or(known.map(|it| it.digest.clone()));
        if let (Some(image), None) = (&artifact.image, &artifact.digest) {
            // The tag is asked for in any case, since its deletion is what starts a new build.
            let tagged = self.digest_of(&artifact, image).await.map_err(|error| match error {
                Error::Artifact(image, cause) if cause.is_not_found() => Error::ImageMissing(image),
                other => other,
            })?;
            let built = self.settings.built_images.iter().find(|built| built.image == *image);
            artifact.digest = Some(built.map_or(tagged, |built| built.digest.clone()));
        }
        let mut selection = Selection::default();
        [selection.from, selection.to] =
            [IN_IMAGE, IN_REVISION].map(|it| Utf8Path::new(it).join(release).into());
        // Such images link to the node's own modules, for depmod's sake.
        selection.skips_links = true;
        Ok(Some((artifact, selection)))
    }

    /// Reads the modules that were unpacked into `unfinished`.
    pub(crate) async fn examine_modules(
        &self,
        unfinished: &Utf8Path,
        placement: &Placement,
        payload: &Payload,
        image: Option<Pin>,
    ) -> Result<Option<Loadout>, Error> {
        let Some((kernel, image)) = Kernel::of(&self.root)?.zip(image) else { return Ok(None) };
        let Some(set) = payload.modules_for(&kernel.release) else { return Ok(None) };
        let files = self.module_files(unfinished)?;
        let mut visits: Vec<_> =
            set.load.iter().rev().map(|it| Visit::Enter(it.name.in_kernel())).collect();
        let (mut seen, mut modules) = (BTreeSet::new(), Vec::new());
        while let Some(visit) = visits.pop() {
            let (Visit::Enter(name) | Visit::Leave(name, _)) = &visit;
            let Some(file) = files.get(name) else {
                let path = format!("/{IN_IMAGE}/{}/**/{name}.ko", kernel.release).into();
                return Err(Error::MissingFile {
                    user: "load".to_owned(),
                    path,
                    problem: "is not in the module image",
                });
            };
            let path = unfinished.join(file);
            match visit {
                Visit::Enter(name) if seen.insert(name.clone()) => {
                    let all = kernel.dependencies(&name, &path).await?.into_iter();
                    let (inside, outside): (Vec<_>, _) = all.partition(|it| files.contains_key(it));
                    visits.push(Visit::Leave(name, outside));
                    visits.extend(inside.into_iter().rev().map(Visit::Enter));
                }
                Visit::Enter(_) => {}
                Visit::Leave(name, needs) => {
                    let listed = set.load.iter().find(|it| it.name.in_kernel() == name);
                    let content = self.root.local(&path).and_then(std::fs::read);
                    modules.push(Module {
                        name,
                        file: placement.own_directory().join(file),
                        sha256: hex::encode(Sha256::digest(
                            content.map_err(failed("read", &path))?,
                        )),
                        parameters: listed
                            .map(|it| parameters(it, &placement.variables))
                            .unwrap_or_default(),
                        role: match listed {
                            Some(listed) if listed.replace_in_tree => Role::Replacement,
                            Some(_) => Role::Listed,
                            None => Role::Dependency,
                        },
                        needs,
                        displaces: false,
                    });
                }
            }
        }
        Ok(Some(Loadout { kernel: kernel.release, image, modules }))
    }

    /// By name. As with depmod, one in `updates` goes before any other, and one in `kernel` last.
    fn module_files(&self, top: &Utf8Path) -> Result<BTreeMap<String, Utf8PathBuf>, Error> {
        let found = self.root.files_under(&top.join(IN_REVISION))?;
        let mut files: Vec<_> = found.iter().filter_map(|it| it.strip_prefix(top).ok()).collect();
        files.sort_by_key(|it| {
            it.iter().nth(2).map(|folder| (folder == "updates", folder != "kernel"))
        });
        let name = |file: &Utf8Path| {
            let (name, rest) = file.file_name()?.split_once(".ko")?;
            ["", ".gz", ".xz", ".zst"].contains(&rest).then(|| name.replace('-', "_"))
        };
        Ok(files.into_iter().filter_map(|it| Some((name(it)?, it.to_owned()))).collect())
    }
}

/// The kernel gets them as one line, which it splits at spaces outside double quotes.
fn parameters(module: &shimwright_api::Module, variables: &Variables) -> Vec<String> {
    let values = module.parameters.iter().map(|(name, it)| (name, variables.expand(it.as_str())));
    values.map(|(name, value)| format!("{name}=\"{value}\"")).collect()
}
