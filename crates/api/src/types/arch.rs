//! CPU architectures.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::types::serialization::display_as_serialized;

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
            // Rust has one name for both byte orders of POWER.
            "powerpc64" if cfg!(target_endian = "little") => Some(Self::Ppc64le),
            "riscv64" => Some(Self::Riscv64),
            "s390x" => Some(Self::S390x),
            _ => None,
        }
    }
}

display_as_serialized!(Arch);

impl std::str::FromStr for Arch {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(text))
    }
}

// The schema is written by hand, because a derived one leaves out the aliases.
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
