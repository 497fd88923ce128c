//! Where a runtime's files come from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::spec::cel;
use crate::types::arch::Arch;
use crate::types::text::{ArtifactUrl, Digest, ImageName, InnerPath, Name, PublicKey, SecretName};

/// A tar archive (plain, gzip, zstd, xz or bzip2), a `.deb`, one bare executable, or the files of an
/// image.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = cel::artifact_rules()))]
#[non_exhaustive]
pub struct Artifact {
    /// An https or http URL, or a file URL for a path on the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<ArtifactUrl>,
    /// An image in an OCI registry. Its tag is resolved to a digest only when this string changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<ImageName>,
    /// The digest of the download, or of the image. It is checked before anything is unpacked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
    /// Only nodes of this architecture take the artifact. Absent: every node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arch: Option<Arch>,
    /// Patterns of archives inside the artifact. Their contents are used instead of the artifact's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub unpack: Vec<InnerPath>,
    /// Shims of Kata's payload image, such as `qemu-runtime-rs`. The archives that the payload's own
    /// `shim-components.json` lists for them are unpacked, before those of `unpack`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub kata_shims: Vec<Name>,
    /// The one folder or file to take. Default: everything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<InnerPath>,
    /// The destination in the runtime's directory. Default: the top, where a single file keeps its
    /// name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<InnerPath>,
    /// A Secret in the operator's namespace: an image pull secret, `username` and `password`, or
    /// `token`. Absent: an image is pulled with the kubelet's credential provider, if the node has
    /// one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretName>,
    /// The signature that the image must have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<Signature>,
}

/// The signature that an image must have.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Signature {
    /// The public key of the pair that `cosign sign --key` signed with.
    pub cosign_key: PublicKey,
}

impl Artifact {
    /// A download for every architecture, which must have this digest.
    pub fn from_url(url: ArtifactUrl, digest: Digest) -> Self {
        Self { url: Some(url), digest: Some(digest), ..Self::without_source() }
    }

    /// The files of an image, for every architecture.
    pub fn from_image(image: ImageName) -> Self {
        Self { image: Some(image), ..Self::without_source() }
    }

    fn without_source() -> Self {
        Self {
            url: None,
            image: None,
            digest: None,
            arch: None,
            unpack: Vec::new(),
            kata_shims: Vec::new(),
            from: None,
            to: None,
            secret_ref: None,
            signature: None,
        }
    }

    /// The same artifact, with its digest in lower case and in the field `digest`.
    pub(crate) fn canonical(&self) -> Self {
        let digest = match &self.digest {
            Some(digest) => Some(digest.canonical()),
            None => self.digest_in_image_name(),
        };
        Self { digest, ..self.clone() }
    }

    fn digest_in_image_name(&self) -> Option<Digest> {
        let (_, digest) = self.image.as_ref()?.as_str().split_once('@')?;
        digest.parse().ok()
    }
}

impl Signature {
    /// A signature that cosign made with the private half of `key`.
    pub fn cosign(key: PublicKey) -> Self {
        Self { cosign_key: key }
    }
}
