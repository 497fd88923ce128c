//! The registry credentials that an artifact names.

use shimwright_api::Artifact;
use shimwright_artifact::Keyring;

use crate::interface::error::Error;
use crate::interface::secrets::SecretError;
use crate::node::context::Node;

/// The credentials in an artifact's Secret, if it names one. `shown` names the artifact in
/// messages.
pub(crate) async fn secret_of(
    node: &Node,
    artifact: &Artifact,
    shown: &str,
) -> Result<Keyring, Error> {
    let Some(name) = &artifact.secret_ref else { return Ok(Keyring::default()) };
    let data = match &node.settings.secrets {
        Some(secrets) => secrets.get(name).await,
        None => Err(SecretError::new(format!(
            "the Secret {name} is needed; give the installer --secret-dir"
        ))),
    };
    let data = data.map_err(|cause| Error::Credentials(shown.to_owned(), cause))?;
    Keyring::from_secret(&data).map_err(|cause| Error::Artifact(shown.to_owned(), cause))
}
