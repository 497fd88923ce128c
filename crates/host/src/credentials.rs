//! Where credentials come from: a Secret, or the kubelet's credential providers.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::PathBuf;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use futures::future::BoxFuture;
use serde::Deserialize;
use serde_json::json;
use shimwright_api::{Artifact, SecretName};
use shimwright_artifact::Keyring;

use crate::process::Process;
use crate::service::on_node::Program;
use crate::{Error, Host};

/// The kubelet's own.
const PROVIDER_TIMEOUT: Duration = Duration::from_secs(60);
/// k3s and RKE2 keep `config.yaml` and `bin` here.
const RANCHER: &str = "/var/lib/rancher/credentialprovider";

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

#[derive(Deserialize)]
struct ProviderConfig {
    providers: Vec<Provider>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Provider {
    name: String,
    match_images: Vec<String>,
    api_version: String,
    args: Option<Vec<String>>,
    env: Option<Vec<Variable>>,
    token_attributes: Option<TokenAttributes>,
}

#[derive(Deserialize)]
struct Variable {
    name: String,
    #[serde(default)]
    value: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TokenAttributes {
    require_service_account: bool,
}

#[derive(Deserialize)]
struct Answer {
    auth: Option<BTreeMap<String, Login>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Login {
    username: String,
    password: String,
}

impl Host {
    /// `shown` names the artifact in messages.
    pub(crate) async fn keyring(&self, artifact: &Artifact, shown: &str) -> Result<Keyring, Error> {
        let refuse = |cause: String| Error::Credentials(shown.to_owned(), cause);
        match (&artifact.secret_ref, &self.settings.secrets, &artifact.image) {
            (Some(name), Some(secrets), _) => {
                let data = secrets.get(name).await.map_err(refuse)?;
                Keyring::from_secret(&data)
                    .map_err(|cause| Error::Artifact(shown.to_owned(), cause))
            }
            (Some(name), None, _) => {
                Err(refuse(format!("the Secret {name} is needed; give the installer --secret-dir")))
            }
            (None, _, Some(image)) if self.socket.is_some() => {
                self.ask_providers(image.as_str()).await.map_err(refuse)
            }
            (None, ..) => Ok(Keyring::default()),
        }
    }

    async fn ask_providers(&self, image: &str) -> Result<Keyring, String> {
        let kubelet = Process::kubelet(&self.root);
        let flag = |name, usual| {
            kubelet
                .and_then(|it| it.path_flag(&[name]))
                .unwrap_or(Utf8Path::new(RANCHER).join(usual))
        };
        let folder = flag("image-credential-provider-bin-dir", "bin");
        let mut keyring = Keyring::default();
        // Of two answers for one place, the kubelet prefers the earlier provider's.
        for provider in self
            .providers(flag("image-credential-provider-config", "config.yaml"))?
            .into_iter()
            .rev()
        {
            let mut program =
                Program::new(folder.join(&provider.name), provider.args.unwrap_or_default());
            program.environment = kubelet.map(Process::environment).unwrap_or_default();
            program
                .environment
                .extend(provider.env.into_iter().flatten().map(|it| (it.name, it.value)));
            let places = self.settings.network.places_of(image).into_iter();
            for place in places
                .filter(|place| provider.match_images.iter().any(|it| Keyring::matches(it, place)))
            {
                let request = json!({"apiVersion": provider.api_version, "kind": "CredentialProviderRequest", "image": place});
                // Neither what it printed nor serde's account of that may be shown.
                let failed = |cause: &str| {
                    format!(
                        "the kubelet's credential provider {} {cause}; see to that, or set secretRef",
                        provider.name
                    )
                };
                let ran =
                    program.run(&self.root, request.to_string().as_bytes(), PROVIDER_TIMEOUT).await;
                let printed = ran.map_err(|failure| failed(&failure.cause))?;
                let answer: Answer =
                    serde_json::from_slice(&printed).map_err(|_| failed("gave no valid answer"))?;
                answer
                    .auth
                    .into_iter()
                    .flatten()
                    .for_each(|(pattern, it)| keyring.add(&pattern, it.username, it.password));
            }
        }
        Ok(keyring)
    }

    /// Those of a file, or of a folder of files, that work without a pod.
    fn providers(&self, path: Utf8PathBuf) -> Result<Vec<Provider>, String> {
        let mut files = self.root.files_under(&path).map_err(|it| it.to_string())?;
        files.retain(|it| matches!(it.extension(), Some("json" | "yaml" | "yml")));
        files.extend(self.root.metadata(&path).is_some_and(|it| it.is_file()).then_some(path));
        let mut providers = Vec::new();
        for file in files {
            let text = self.root.text(&file).map_err(|it| it.to_string())?.unwrap_or_default();
            let config = serde_saphyr::from_str::<ProviderConfig>(&text);
            providers.extend(
                config.map_err(|_| format!("{file} is not a CredentialProviderConfig"))?.providers,
            );
        }
        providers
            .retain(|it| it.token_attributes.as_ref().is_none_or(|it| !it.require_service_account));
        Ok(providers)
    }
}
