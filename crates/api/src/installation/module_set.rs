//! The kernel modules of a payload.

use serde::{Deserialize, Serialize};

use crate::spec::artifact::Artifact;
use crate::spec::modules::{KernelMapping, Module, matches_kernel};
use crate::types::arch::Arch;
use crate::types::text::{AbsolutePath, ImageTemplate, InvalidText, SecretName, Text};

/// The part of a [`KernelMapping`] that reaches a node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ModuleSet {
    /// A regular expression for the kernel releases that these modules are for.
    pub regexp: Text,
    /// The image that holds the modules.
    pub image: ImageTemplate,
    /// The Secret to pull the image with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretName>,
    /// The modules to load.
    pub load: Vec<Module>,
    /// The image's folder of firmware.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub firmware_path: Option<AbsolutePath>,
}

impl ModuleSet {
    pub(crate) fn of(mapping: &KernelMapping) -> Self {
        let KernelMapping { regexp, image, secret_ref, load, firmware_path, build: _ } =
            mapping.clone();
        Self { regexp, image, secret_ref, load, firmware_path }
    }

    pub(crate) fn is_for(&self, release: &str) -> bool {
        matches_kernel(&self.regexp, release)
    }

    /// The modules' image for one node, as an artifact.
    ///
    /// # Errors
    ///
    /// Fails if the template does not give a valid image name for this kernel and architecture.
    pub fn artifact(&self, release: &str, arch: Arch) -> Result<Artifact, InvalidText> {
        let mut artifact = Artifact::from_image(self.image.expand(release, arch)?);
        artifact.secret_ref.clone_from(&self.secret_ref);
        Ok(artifact.canonical())
    }
}
