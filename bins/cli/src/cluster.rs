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

const PAGE: u32 = 500;

pub(crate) struct Cluster {
    pub(crate) client: Client,
    pub(crate) server: String,
    namespace: Option<String>,
}

/// The labels of the chart's `operator` or `installer`.
pub(crate) fn component(name: &str) -> ListParams {
    ListParams::default()
        .labels(&format!("app.kubernetes.io/name=shimwright,app.kubernetes.io/component={name}"))
}

/// The outer layers only say that a request failed.
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |it| it.source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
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
        let config = config
            .await
            .or_else(|error| Config::incluster().ok().filter(|_| may_be_in_pod).ok_or(error));
        let mut config = config.map_err(|it| Error::Kubeconfig(it.to_string()))?;
        (config.connect_timeout, config.default_retry) = (Some(Duration::from_secs(10)), false);
        let server = config.cluster_url.to_string();
        let client =
            config.try_into().map_err(|it: kube::Error| Error::Kubeconfig(it.to_string()))?;
        Ok(Self {
            client: shimwright_lists::patient(&client),
            server,
            namespace: flags.namespace.clone(),
        })
    }

    /// A 404 here is of a kind, and not of an object.
    pub(crate) fn error(&self, error: kube::Error) -> Error {
        match error {
            kube::Error::Api(status) if status.code == 404 => Error::NotInstalled,
            kube::Error::Api(status) => Error::Refused(status.message),
            other => Error::Unreachable(self.server.clone(), root_cause(&other)),
        }
    }

    /// What `keep` makes of each object, a page at a time.
    pub(crate) async fn list<K, T>(
        &self,
        api: Api<K>,
        params: ListParams,
        mut keep: impl FnMut(K) -> Option<T>,
    ) -> Result<Vec<T>, Error>
    where
        K: Clone + Debug + DeserializeOwned,
    {
        let (mut kept, mut params) = (Vec::new(), params.limit(PAGE));
        loop {
            let page = api.list(&params).await.map_err(|it| self.error(it))?;
            kept.extend(page.items.into_iter().filter_map(&mut keep));
            params.continue_token = page.metadata.continue_.filter(|it| !it.is_empty());
            if params.continue_token.is_none() {
                return Ok(kept);
            }
        }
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
            None => self.operator().await?.and_then(|it| it.namespace()).ok_or(Error::NotInstalled),
        }
    }
}
