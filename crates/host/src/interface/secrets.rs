//! The Secrets that a `secretRef` names.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::PathBuf;

use futures::future::BoxFuture;
use shimwright_api::SecretName;

/// The keys and values of a Secret.
pub type SecretData = BTreeMap<String, Vec<u8>>;

/// Looks up what a `secretRef` names. It is asked only when something must be downloaded.
pub trait Secrets: Debug + Send + Sync {
    /// Reads the Secret's data.
    ///
    /// # Errors
    ///
    /// If the Secret is missing or cannot be read. The text is shown to the user, so it must hold
    /// none of the data.
    fn get<'a>(&'a self, name: &'a SecretName) -> BoxFuture<'a, Result<SecretData, String>>;
}

/// Secrets as a pod mounts them: a folder for each, with a file for each key.
#[derive(Debug, Clone)]
pub struct SecretFolder(pub PathBuf);

impl Secrets for SecretFolder {
    fn get<'a>(&'a self, name: &'a SecretName) -> BoxFuture<'a, Result<SecretData, String>> {
        let folder = self.0.join(name.as_str());
        let read = || -> std::io::Result<SecretData> {
            let mut data = SecretData::new();
            for entry in folder.read_dir()?.flatten() {
                if entry.path().is_file() {
                    let key = entry.file_name().to_string_lossy().into_owned();
                    data.insert(key, std::fs::read(entry.path())?);
                }
            }
            Ok(data)
        };
        Box::pin(std::future::ready(
            read().map_err(|cause| format!("{}: {cause}", folder.display())),
        ))
    }
}
