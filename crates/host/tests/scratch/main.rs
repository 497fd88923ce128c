//! The host's public methods, on a scratch root in which nothing runs.
#![cfg(test)]

mod damage;
mod downloads;
mod embedding;
mod firecracker;
mod lost_record;
mod way_back;

use std::path::PathBuf;

use shimwright_host::{Change, Host, Settings};

struct Scratch {
    root: tempfile::TempDir,
    host: Host,
}

impl Scratch {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let mut settings = Settings::new(root.path());
        // Says which way to go, so that the machine's own proxy variables have no say.
        settings.network.proxy = Some("127.0.0.1:1".to_owned());
        settings.network.no_proxy = vec!["127.0.0.0/8".to_owned()];
        Self { host: Host::new(settings).unwrap(), root }
    }

    /// Where a path of the node's is. Its folder is created.
    fn path(&self, path: &str) -> PathBuf {
        let local = self.root.path().join(path.trim_start_matches('/'));
        std::fs::create_dir_all(local.parent().unwrap()).unwrap();
        local
    }

    fn write(&self, path: &str, text: &str) {
        std::fs::write(self.path(path), text).unwrap();
    }

    fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.path(path)).unwrap()
    }

    /// Every file and link, and every folder that has our name in its path.
    fn files(&self) -> Vec<String> {
        let mut found = Vec::new();
        let mut folders = vec![self.root.path().to_owned()];
        while let Some(folder) = folders.pop() {
            for entry in folder.read_dir().unwrap().flatten() {
                let path = entry.path();
                let name = format!("/{}", path.strip_prefix(self.root.path()).unwrap().display());
                let is_folder = entry.file_type().unwrap().is_dir();
                if !is_folder || name.contains("shimwright") {
                    found.push(name);
                }
                if is_folder {
                    folders.push(path);
                }
            }
        }
        found.sort();
        found
    }
}

async fn apply(host: &Host, changes: &[Change]) -> Result<(), shimwright_host::Error> {
    host.apply(changes).await?.into_iter().try_for_each(|result| result.map(drop))
}
