//! The Secrets that a `secretRef` names.

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use shimwright_api::SecretName;
use shimwright_host::{SecretData, Secrets};

const TIMEOUT: Duration = Duration::from_secs(30);

/// Those of the client's own namespace. Each is read when it is needed, and is not kept.
#[derive(Debug)]
pub(crate) struct ClusterSecrets(Api<Secret>);

impl ClusterSecrets {
    pub(crate) fn new(client: Client) -> Self {
        Self(Api::default_namespaced(client))
    }
}

impl Secrets for ClusterSecrets {
    fn get<'a>(&'a self, name: &'a SecretName) -> BoxFuture<'a, Result<SecretData, String>> {
        let namespace = self.0.namespace().unwrap_or_default();
        let answer = tokio::time::timeout(TIMEOUT, self.0.get_opt(name.as_str()));
        let read = answer.map(move |answer| match answer {
            Ok(Ok(Some(secret))) => {
                Ok(secret.data.into_iter().flatten().map(|(key, it)| (key, it.0)).collect())
            }
            Ok(Ok(None)) => Err(format!(
                "there is no Secret {name} in the namespace {namespace}; create it there"
            )),
            Ok(Err(kube::Error::Api(status))) => Err(status.message),
            Ok(Err(_)) | Err(_) => Err(format!("the API server did not give the Secret {name}")),
        });
        read.boxed()
    }
}
