//! The stored forms of a daemon's release, and of what generates its config.

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};
use shimwright_containerd_config as containerd;

use super::form::Stored;

#[derive(Serialize, Deserialize)]
pub struct Release {
    major: u32,
    minor: u32,
}

impl Stored for containerd::Release {
    type Form = Release;

    fn to_stored(&self) -> Release {
        let Self { major, minor } = *self;
        Release { major, minor }
    }

    fn from_stored(stored: Release) -> Self {
        let Release { major, minor } = stored;
        Self { major, minor }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Generator {
    K3s,
    MicroK8s,
    K0s,
    Image(Utf8PathBuf),
}

impl Stored for containerd::Generator {
    type Form = Generator;

    fn to_stored(&self) -> Generator {
        match self.clone() {
            Self::K3s => Generator::K3s,
            Self::MicroK8s => Generator::MicroK8s,
            Self::K0s => Generator::K0s,
            Self::Image(copy) => Generator::Image(copy),
        }
    }

    fn from_stored(stored: Generator) -> Self {
        match stored {
            Generator::K3s => Self::K3s,
            Generator::MicroK8s => Self::MicroK8s,
            Generator::K0s => Self::K0s,
            Generator::Image(copy) => Self::Image(copy),
        }
    }
}
