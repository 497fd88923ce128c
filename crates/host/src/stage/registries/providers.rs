//! Asks the kubelet's credential providers for logins, as the kubelet does.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use serde::Deserialize;
use serde_json::json;
use shimwright_artifact::{Keyring, Location};
use shimwright_node_plan::distribution;
use shimwright_node_plan::files::files_under;
use shimwright_node_plan::program::Program;

use crate::interface::cause::{Cause, SharedCause};
use crate::node::context::Node;
use crate::sys::on_node::run_on_node;
use crate::sys::process::Process;

/// How long a provider may take. The kubelet has the same limit.
const PROVIDER_TIMEOUT: Duration = Duration::from_secs(60);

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
struct ProviderResponse {
    /// In the form of a Docker config's `auths`.
    auth: Option<BTreeMap<String, serde_json::Value>>,
}

/// What the credential providers have answered.
pub(super) struct Provided {
    pub(super) keyring: Keyring,
    /// The first failure of a provider, which may be why a pull is refused.
    pub(super) first_failure: Option<SharedCause>,
}

#[derive(Debug, thiserror::Error)]
#[error("the kubelet's credential provider {name} {cause}")]
struct ProviderFailed {
    name: String,
    #[source]
    cause: Cause,
}

/// Asks each provider about those of `places` that it matches. As in the kubelet, a provider that
/// fails does not fail the pull.
pub(super) async fn ask_providers(node: &Node, places: &[Location]) -> Provided {
    let kubelet = Process::kubelet(&node.root);
    let mut folders = distribution::all().filter_map(|row| row.credential_providers);
    let usual_folder = folders.find(|folder| node.root.exists(folder)).unwrap_or("/nonexistent");
    let flag = |name: &str, usual: &str| {
        let given = kubelet.and_then(|kubelet| kubelet.path_flag(&[name]));
        given.unwrap_or(Utf8Path::new(usual_folder).join(usual))
    };
    let mut keyring = Keyring::default();
    let mut first_failure = None;
    let mut note = |why: Cause| {
        tracing::warn!(why = why.to_string(), "going on without a login");
        first_failure.get_or_insert(SharedCause::from(why));
    };
    let folder = flag("image-credential-provider-bin-dir", "bin");
    let providers = read_providers(node, flag("image-credential-provider-config", "config.yaml"));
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
            match ask_provider(node, &program, &provider.api_version, place).await {
                Ok(logins) => keyring.append(logins),
                Err(cause) => note(Box::new(ProviderFailed { name: provider.name.clone(), cause })),
            }
        }
    }
    Provided { keyring, first_failure }
}

/// Runs one provider. The error quotes neither its output nor serde's message, since those may hold
/// a password.
async fn ask_provider(
    node: &Node,
    provider: &Program,
    version: &str,
    place: &str,
) -> Result<Keyring, Cause> {
    let request =
        json!({"apiVersion": version, "kind": "CredentialProviderRequest", "image": place});
    let ran =
        run_on_node(provider, &node.root, request.to_string().as_bytes(), PROVIDER_TIMEOUT).await;
    let printed = ran.map_err(|failure| failure.cause)?;
    let answer = serde_json::from_slice::<ProviderResponse>(&printed).ok();
    let config = answer.map(|answer| json!({"auths": answer.auth.unwrap_or_default()}));
    let logins = config.and_then(|config| Keyring::from_docker_config(&config.to_string()).ok());
    logins.ok_or_else(|| Cause::from("gave no valid answer"))
}

/// The providers in the config at `path`, a file or a folder. Those that need a pod's service
/// account are left out.
fn read_providers(node: &Node, path: Utf8PathBuf) -> Result<Vec<Provider>, Cause> {
    let mut files = files_under(&node.root, &path)?;
    files.retain(|file| matches!(file.extension(), Some("json" | "yaml" | "yml")));
    if node.root.metadata(&path).is_some_and(|metadata| metadata.is_file()) {
        files.push(path);
    }
    let mut providers = Vec::new();
    for file in files {
        let text = node.root.text(&file)?.unwrap_or_default();
        let config = serde_saphyr::from_str::<ProviderConfig>(&text);
        // The parser's error would quote the file, whose variables may hold a password.
        providers.extend(
            config.map_err(|_| format!("{file} is not a CredentialProviderConfig"))?.providers,
        );
    }
    providers.retain(|provider| {
        provider.token_attributes.as_ref().is_none_or(|token| !token.require_service_account)
    });
    Ok(providers)
}
