//! Where a runtime's files come from.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{ArtifactUrl, Digest, InnerPath};

/// A tar archive (plain, gzip, zstd, xz or bzip2) or one bare executable.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Artifact {
    /// An https or http URL, or a file URL for a path on the node.
    pub url: ArtifactUrl,
    /// The digest of the download, checked before anything is unpacked.
    pub digest: Digest,
    /// Only nodes of this architecture take the artifact. Absent: every node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arch: Option<Arch>,
    /// Where it goes in the runtime's directory: a folder for an archive (default: the top), a
    /// file for an executable (default: the last part of the URL).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<InnerPath>,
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
