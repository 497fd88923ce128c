//! The connection to a cluster, with failures that say what to do.

use std::fmt::Debug;
use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, ResourceExt};
use serde::de::DeserializeOwned;

use crate::args::ClusterFlags;
use crate::error::Error;

const PAGE_SIZE: u32 = 500;

pub(crate) struct Cluster {
    pub(crate) client: Client,
    pub(crate) server: String,
    namespace: Option<String>,
}

/// Selects the objects of the chart's component `operator` or `installer`.
pub(crate) fn component(name: &str) -> ListParams {
    ListParams::default()
        .labels(&format!("app.kubernetes.io/name=shimwright,app.kubernetes.io/component={name}"))
}

impl Cluster {
    pub(crate) async fn connect(flags: &ClusterFlags) -> Result<Self, Error> {
        let options =
            KubeConfigOptions { context: flags.context.clone(), ..KubeConfigOptions::default() };
        let config = async {
            match &flags.kubeconfig {
                Some(path) => {
                    Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await
                }
                None => Config::from_kubeconfig(&options).await,
            }
        };
        let may_be_in_pod = flags.kubeconfig.is_none() && flags.context.is_none();
        let config = match config.await {
            // If the in-cluster config fails too, its error says only that this is no pod. So the
            // kubeconfig's error is the one to report.
            Err(error) if may_be_in_pod => Config::incluster().map_err(|_| error),
            config => config,
        };
        let mut config = config.map_err(|error| Error::Kubeconfig(error.into()))?;
        config.connect_timeout = Some(Duration::from_secs(10));
        config.default_retry = false;
        let server = config.cluster_url.to_string();
        let client = Client::try_from(config).map_err(|error| Error::Kubeconfig(error.into()))?;
        Ok(Self {
            client: shimwright_lists::patient(&client),
            server,
            namespace: flags.namespace.clone(),
        })
    }

    /// Explains a failed request. Callers handle a missing object themselves, so a 404 means that a
    /// CRD is missing.
    pub(crate) fn error(&self, error: kube::Error) -> Error {
        match error {
            kube::Error::Api(status) if status.code == 404 => Error::NotInstalled,
            kube::Error::Api(status) => Error::Refused(status),
            other => Error::Unreachable { server: self.server.clone(), cause: Box::new(other) },
        }
    }

    /// Lists objects a page at a time, and holds only what `keep` returns for each.
    pub(crate) async fn list<K, T>(
        &self,
        api: Api<K>,
        params: ListParams,
        mut keep: impl FnMut(K) -> Option<T>,
    ) -> Result<Vec<T>, Error>
    where
        K: Clone + Debug + DeserializeOwned,
    {
        let mut kept = Vec::new();
        let visit = |object: K| kept.extend(keep(object));
        let listed = shimwright_lists::for_each(&api, params.limit(PAGE_SIZE), visit).await;
        listed.map_err(|error| self.error(error))?;
        Ok(kept)
    }

    pub(crate) async fn operator(&self) -> Result<Option<Deployment>, Error> {
        let api = match &self.namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        };
        Ok(self.list(api, component("operator"), Some).await?.pop())
    }

    pub(crate) async fn namespace(&self) -> Result<String, Error> {
        match &self.namespace {
            Some(namespace) => Ok(namespace.clone()),
            None => self
                .operator()
                .await?
                .and_then(|operator| operator.namespace())
                .ok_or(Error::NotInstalled),
        }
    }
}
