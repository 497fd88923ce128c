//! The Secrets that a `secretRef` names.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::PathBuf;

use futures::future::BoxFuture;
use shimwright_api::SecretName;

use super::cause::Cause;

/// The keys and values of a Secret.
pub type SecretData = BTreeMap<String, Vec<u8>>;

/// Why a Secret cannot be had. The message is shown to the user, so it must hold none of the data.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct SecretError {
    message: String,
    #[source]
    cause: Option<Cause>,
}

impl SecretError {
    /// An error with no cause behind it.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), cause: None }
    }

    /// The same error, with `cause` as its source. The message stays as it is.
    #[must_use]
    pub fn caused_by(self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { cause: Some(Box::new(cause)), ..self }
    }
}

/// Looks up what a `secretRef` names. It is asked only when something must be downloaded.
pub trait Secrets: Debug + Send + Sync {
    /// Reads the Secret's data.
    ///
    /// # Errors
    ///
    /// If the Secret is missing or cannot be read.
    fn get<'a>(&'a self, name: &'a SecretName) -> BoxFuture<'a, Result<SecretData, SecretError>>;
}

/// Secrets as a pod mounts them: a folder for each, with a file for each key.
#[derive(Debug, Clone)]
pub struct SecretFolder(pub PathBuf);

impl Secrets for SecretFolder {
    fn get<'a>(&'a self, name: &'a SecretName) -> BoxFuture<'a, Result<SecretData, SecretError>> {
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
        Box::pin(std::future::ready(read().map_err(|cause| {
            SecretError::new(format!("{}: {cause}", folder.display())).caused_by(cause)
        })))
    }
}
