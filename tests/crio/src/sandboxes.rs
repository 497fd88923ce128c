//! Pods that a test has planted, for states that are hard to bring about. Each pod is a JSON file.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::wire;

const FOLDER: &str = "/run/crio-sandboxes";

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Planted {
    namespace: String,
    name: String,
    uid: String,
    /// The pod's handler, which is empty for the default handler. With `None`, a request for the
    /// sandbox's status fails.
    pub(crate) handler: Option<String>,
    stopped: bool,
    /// How many removals of the sandbox fail, as they do while the kubelet deletes one of its
    /// containers.
    busy_for: u32,
}

impl Planted {
    pub(crate) fn load(id: &str) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(Path::new(FOLDER).join(id)).ok()?).ok()
    }

    pub(crate) fn remove(mut self, id: &str) -> std::io::Result<()> {
        let file = Path::new(FOLDER).join(id);
        if self.busy_for == 0 {
            return std::fs::remove_file(file);
        }
        self.busy_for -= 1;
        std::fs::write(file, serde_json::to_vec(&self)?)?;
        Err(std::io::Error::other("failed to delete container in pod sandbox"))
    }

    pub(crate) fn list() -> Vec<wire::PodSandbox> {
        let files = std::fs::read_dir(FOLDER).into_iter().flatten().flatten();
        let ids = files.filter_map(|file| file.file_name().into_string().ok());
        let by_id = BTreeMap::from_iter(ids.filter_map(|id| Some((id.clone(), Self::load(&id)?))));
        by_id.into_iter().map(|(id, planted)| planted.listed_as(id)).collect()
    }

    fn listed_as(self, id: String) -> wire::PodSandbox {
        let Self { namespace, name, uid, stopped, .. } = self;
        let metadata = Some(wire::Metadata { name, uid, namespace, attempt: 0 });
        wire::PodSandbox { id, metadata, state: stopped.into(), ..Default::default() }
    }
}
