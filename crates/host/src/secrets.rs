//! The Secrets that a `secretRef` names.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::PathBuf;

use futures::future::BoxFuture;
use shimwright_api::{Artifact, SecretName};
use shimwright_artifact::Keyring;

use crate::{Error, Host};

/// The keys and values of a Secret.
pub type SecretData = BTreeMap<String, Vec<u8>>;

/// Looks up what a `secretRef` names. It is asked only when something must be downloaded.
pub trait Secrets: Debug + Send + Sync {
    /// The Secret's data, or why it cannot be had.
    fn get<'a>(&'a self, name: &'a SecretName) -> BoxFuture<'a, Result<SecretData, String>>;
}

/// Secrets as a pod mounts them: a folder for each, with a file for each key.
#[derive(Debug, Clone)]
pub struct SecretFolder(pub PathBuf);

impl Secrets for SecretFolder {
    fn get<'a>(&'a self, name: &'a SecretName) -> BoxFuture<'a, Result<SecretData, String>> {
        let folder = self.0.join(name.as_str());
        let read = || -> std::io::Result<SecretData> {
            let files = folder.read_dir()?.flatten().filter(|it| it.path().is_file());
            files
                .map(|it| {
                    Ok((it.file_name().to_string_lossy().into_owned(), std::fs::read(it.path())?))
                })
                .collect()
        };
        Box::pin(std::future::ready(
            read().map_err(|cause| format!("{}: {cause}", folder.display())),
        ))
    }
}

impl Host {
    /// The logins of an artifact's Secret, if it names one. `shown` names the artifact in messages.
    pub(crate) async fn secret_of(
        &self,
        artifact: &Artifact,
        shown: &str,
    ) -> Result<Keyring, Error> {
        let Some(name) = &artifact.secret_ref else { return Ok(Keyring::default()) };
        let data = match &self.settings.secrets {
            Some(secrets) => secrets.get(name).await,
            None => Err(format!("the Secret {name} is needed; give the installer --secret-dir")),
        };
        let data = data.map_err(|cause| Error::Credentials(shown.to_owned(), cause))?;
        Keyring::from_secret(&data).map_err(|cause| Error::Artifact(shown.to_owned(), cause))
    }
}
