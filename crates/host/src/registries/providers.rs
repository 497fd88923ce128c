//! Asks the kubelet's credential providers for logins, as the kubelet does.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use serde::Deserialize;
use serde_json::json;
use shimwright_artifact::{Keyring, Location};

use crate::Host;
use crate::process::Process;
use crate::service::on_node::Program;

/// The kubelet's own.
const PROVIDER_TIMEOUT: Duration = Duration::from_secs(60);
/// k3s and RKE2 keep `config.yaml` and `bin` here.
const RANCHER: &str = "/var/lib/rancher/credentialprovider";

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
    /// As the `auths` of a Docker config.
    auth: Option<BTreeMap<String, serde_json::Value>>,
}

impl Host {
    /// What they have for any of `places`, and why the first that failed did. As for the kubelet,
    /// that is no failure of the pull.
    pub(super) async fn ask_providers(&self, places: &[Location]) -> (Keyring, Option<String>) {
        let kubelet = Process::kubelet(&self.root);
        let flag = |name: &str, usual: &str| {
            let given = kubelet.and_then(|kubelet| kubelet.path_flag(&[name]));
            given.unwrap_or(Utf8Path::new(RANCHER).join(usual))
        };
        let (mut keyring, mut first_failure) = (Keyring::default(), None);
        let mut note = |why: String| {
            tracing::warn!(why, "going on without a login");
            first_failure.get_or_insert(why);
        };
        let folder = flag("image-credential-provider-bin-dir", "bin");
        let providers = self.providers(flag("image-credential-provider-config", "config.yaml"));
        let places = BTreeSet::from_iter(places.iter().map(ToString::to_string));
        for provider in providers.map_err(&mut note).unwrap_or_default() {
            let mut program =
                Program::new(folder.join(&provider.name), provider.args.unwrap_or_default());
            program.environment = kubelet.map(Process::environment).unwrap_or_default();
            let variables = provider.env.into_iter().flatten();
            program.environment.extend(variables.map(|variable| (variable.name, variable.value)));
            let is_for = |place: &&String| {
                provider.match_images.iter().any(|pattern| Keyring::matches(pattern, place))
            };
            for place in places.iter().filter(is_for) {
                match self.ask(&program, &provider.api_version, place).await {
                    Ok(logins) => keyring.append(logins),
                    Err(cause) => {
                        note(format!("the kubelet's credential provider {} {cause}", provider.name))
                    }
                }
            }
        }
        (keyring, first_failure)
    }

    /// Neither what it printed nor serde's account of that may be shown.
    async fn ask(&self, provider: &Program, version: &str, place: &str) -> Result<Keyring, String> {
        let request =
            json!({"apiVersion": version, "kind": "CredentialProviderRequest", "image": place});
        let ran = provider.run(&self.root, request.to_string().as_bytes(), PROVIDER_TIMEOUT).await;
        let answer = serde_json::from_slice::<Answer>(&ran.map_err(|failure| failure.cause)?).ok();
        let config = answer.map(|answer| json!({"auths": answer.auth.unwrap_or_default()}));
        let logins =
            config.and_then(|config| Keyring::from_docker_config(&config.to_string()).ok());
        logins.ok_or("gave no valid answer".to_owned())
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
