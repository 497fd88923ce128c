//! The fields of an index or a manifest, OCI's or Docker's, that a pull needs.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::digest::Digest;
use crate::error::Error;

pub(super) const MEDIA_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";
const IMAGE_CONFIGS: [&str; 2] =
    ["application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json"];
/// The annotation that holds a layer's file name.
pub(super) const TITLE: &str = "org.opencontainers.image.title";
/// The media type of the placeholder, `{}`, in an artifact that has no config or no content.
pub(super) const EMPTY: &str = "application/vnd.oci.empty.v1+json";
/// The media type of a layer that is the file of a URL. Such a layer is the only one of its
/// artifact, and is unpacked as that URL's download would be.
pub(super) const DOWNLOAD: &str = "application/vnd.shimwright.download.v1";
/// The most layers that an image may have. Each one is an open file while the image is unpacked.
const MAX_LAYERS: usize = 256;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Manifest {
    schema_version: u32,
    /// The entries of an index. An image manifest has none.
    pub(super) manifests: Vec<Descriptor>,
    pub(super) config: Option<Descriptor>,
    pub(super) layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Descriptor {
    #[serde(default)]
    pub(super) media_type: String,
    pub(super) digest: Digest,
    #[serde(default)]
    pub(super) size: u64,
    platform: Option<Platform>,
    #[serde(default)]
    pub(super) annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Platform {
    pub(super) architecture: String,
    os: String,
    variant: String,
}

impl Platform {
    pub(super) fn suits(&self, architecture: &str) -> bool {
        self.os == "linux" && self.architecture == architecture
    }
}

impl Manifest {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let manifest: Self = serde_json::from_slice(bytes).map_err(Error::BadManifest)?;
        if manifest.schema_version != 2 {
            return Err(Error::BadImage(
                "its manifest is not of schema version 2; push it again".to_owned(),
            ));
        }
        if manifest.layers.len() > MAX_LAYERS {
            return Err(Error::BadImage(format!("it is past the limit of {MAX_LAYERS} layers")));
        }
        Ok(manifest)
    }

    /// The index's entry for an architecture. The lowest variant is preferred, since it runs on
    /// every CPU. An entry that names no platform is the last resort.
    pub(super) fn entry_for(&self, architecture: &str) -> Option<&Descriptor> {
        let suitable = self.manifests.iter().filter(|entry| {
            entry.platform.as_ref().is_none_or(|platform| platform.suits(architecture))
        });
        suitable.min_by_key(|entry| {
            (entry.platform.is_none(), entry.platform.as_ref().map(|platform| &platform.variant))
        })
    }

    pub(super) fn image_config(&self) -> Option<&Descriptor> {
        self.config.as_ref().filter(|config| IMAGE_CONFIGS.contains(&config.media_type.as_str()))
    }
}
