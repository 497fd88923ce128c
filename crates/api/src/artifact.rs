//! Where a runtime's files come from.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{ArtifactUrl, Digest, ImageName, InnerPath, PublicKey, SecretName};

/// A tar archive (plain, gzip, zstd, xz or bzip2), one bare executable, or the files of an image.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = crate::validation::cel::artifact_rules()))]
#[non_exhaustive]
pub struct Artifact {
    /// An https or http URL, or a file URL for a path on the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<ArtifactUrl>,
    /// An image in an OCI registry. A tag is resolved when this string changes, and only then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<ImageName>,
    /// The digest of the download, or of the image. It is checked before anything is unpacked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
    /// Only nodes of this architecture take the artifact. Absent: every node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arch: Option<Arch>,
    /// Patterns of archives inside the artifact. What they hold takes the artifact's place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub unpack: Vec<InnerPath>,
    /// The one folder or file to take. Default: everything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<InnerPath>,
    /// Where it goes in the runtime's directory. Default: the top, where one file keeps its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<InnerPath>,
    /// A Secret in the operator's namespace: an image pull secret, `username` and `password`, or
    /// `token`. Absent: for an image, the kubelet's credential provider, if the node has one.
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
    /// The public half of the key that `cosign sign --key` was given.
    pub cosign_key: PublicKey,
}

/// The digest that an image's tag was resolved to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Pin {
    /// The image, as the spec names it.
    pub image: ImageName,
    /// Its digest.
    pub digest: Digest,
}

impl Pin {
    /// An image and its digest.
    pub fn new(image: ImageName, digest: Digest) -> Self {
        Self { image, digest }
    }
}

impl Artifact {
    /// The same artifact, with its digest in lower case and in its own field.
    pub(crate) fn canonical(&self) -> Self {
        let named = self.image.as_ref().and_then(|it| it.as_str().split_once('@')?.1.parse().ok());
        Self { digest: self.digest.as_ref().map(Digest::canonical).or(named), ..self.clone() }
    }
}

/// A CPU architecture, under Kubernetes' name for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Arch {
    /// Also accepted as `x86_64`.
    #[serde(alias = "x86_64")]
    Amd64,
    /// Also accepted as `aarch64`.
    #[serde(alias = "aarch64")]
    Arm64,
    /// Little-endian POWER.
    Ppc64le,
    /// 64-bit RISC-V.
    Riscv64,
    /// IBM Z.
    S390x,
}

impl Arch {
    /// The architecture that this program was built for.
    pub fn current() -> Option<Self> {
        match std::env::consts::ARCH {
            "x86_64" => Some(Self::Amd64),
            "aarch64" => Some(Self::Arm64),
            "powerpc64" => Some(Self::Ppc64le),
            "riscv64" => Some(Self::Riscv64),
            "s390x" => Some(Self::S390x),
            _ => None,
        }
    }
}

crate::display_as_serialized!(Arch);

impl std::str::FromStr for Arch {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(text))
    }
}

// By hand, because a derived schema leaves out the aliases.
impl JsonSchema for Arch {
    fn schema_name() -> Cow<'static, str> {
        "Arch".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "enum": ["amd64", "arm64", "ppc64le", "riscv64", "s390x", "x86_64", "aarch64"],
        })
    }
}
