//! The Secrets that a `secretRef` names.

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use shimwright_api::SecretName;
use shimwright_host::{SecretData, SecretError, Secrets};
use tokio::time::{Instant, sleep, timeout};

const TIMEOUT: Duration = Duration::from_secs(30);
/// How long a refusal is retried. The operator grants access to a Secret as it writes the
/// assignment that names it, and either may arrive first.
const GRANT: Duration = Duration::from_secs(30);
const ASK_AGAIN: Duration = Duration::from_millis(500);

/// The Secrets of the client's own namespace. Each is read when it is needed, and is not kept.
#[derive(Debug)]
pub(crate) struct ClusterSecrets(Api<Secret>);

impl ClusterSecrets {
    pub(crate) fn new(client: Client) -> Self {
        Self(Api::default_namespaced(client))
    }

    async fn read(&self, name: &SecretName) -> Result<SecretData, SecretError> {
        let namespace = self.0.namespace().unwrap_or_default();
        let granted_by = Instant::now() + GRANT;
        let not_given =
            || SecretError::new(format!("the API server did not give the Secret {name}"));
        loop {
            return match timeout(TIMEOUT, self.0.get_opt(name.as_str())).await {
                Ok(Ok(Some(secret))) => {
                    let entries = secret.data.into_iter().flatten();
                    Ok(entries.map(|(key, ByteString(bytes))| (key, bytes)).collect())
                }
                Ok(Ok(None)) => Err(SecretError::new(format!(
                    "there is no Secret {name} in the namespace {namespace}; create it there"
                ))),
                Ok(Err(kube::Error::Api(status))) if status.code == 403 => {
                    if Instant::now() < granted_by {
                        sleep(ASK_AGAIN).await;
                        continue;
                    }
                    let message = format!(
                        "installers may not read the Secret {name}; if a build pushes with it, name another, and if not, see the operator's log"
                    );
                    Err(SecretError::new(message).caused_by(kube::Error::Api(status)))
                }
                Ok(Err(kube::Error::Api(status))) => {
                    Err(SecretError::new(status.message.clone())
                        .caused_by(kube::Error::Api(status)))
                }
                // A decoding error is not kept as the source, since it may quote the Secret's data.
                Ok(Err(kube::Error::SerdeError(_) | kube::Error::FromUtf8(_))) => Err(not_given()),
                Ok(Err(cause)) => Err(not_given().caused_by(cause)),
                Err(elapsed) => Err(not_given().caused_by(elapsed)),
            };
        }
    }
}

impl Secrets for ClusterSecrets {
    fn get<'a>(&'a self, name: &'a SecretName) -> BoxFuture<'a, Result<SecretData, SecretError>> {
        self.read(name).boxed()
    }
}
