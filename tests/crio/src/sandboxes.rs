//! Its pods. Each is a file, so it outlasts a restart as CRI-O's do, and a test can add one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Result;

const FOLDER: &str = "/run/crio-sandboxes";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Sandbox {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) labels: BTreeMap<String, String>,
    /// Empty for the default one. Without it, the sandbox's status cannot be had.
    pub(crate) handler: Option<String>,
    pub(crate) stopped: bool,
}

fn path_of(id: &str) -> PathBuf {
    Path::new(FOLDER).join(id)
}

impl Sandbox {
    pub(crate) fn load(id: &str) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(path_of(id)).ok()?).ok()
    }

    /// By id.
    pub(crate) fn all() -> BTreeMap<String, Self> {
        let files = std::fs::read_dir(FOLDER).into_iter().flatten().flatten();
        let ids = files.filter_map(|file| file.file_name().into_string().ok());
        ids.filter_map(|id| Self::load(&id).map(|sandbox| (id, sandbox))).collect()
    }

    pub(crate) fn save(&self, id: &str) -> Result<()> {
        std::fs::create_dir_all(FOLDER)?;
        Ok(std::fs::write(path_of(id), serde_json::to_vec(self)?)?)
    }

    pub(crate) fn remove(id: &str) -> Result<()> {
        Ok(std::fs::remove_file(path_of(id))?)
    }
}
