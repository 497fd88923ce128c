//! A client for a lab's API server.

use std::time::Duration;

use kube::config::Kubeconfig;
use kube::runtime::wait::{await_condition, conditions};
use kube::{Api, Client, Config};
use shimwright_api::NodeRuntime;
use shimwright_lab::Lab;

use crate::error::Result;

/// How many writes are sent at once: as many as the operator sends.
pub(crate) const WRITERS: usize = 16;
const PATIENCE: Duration = Duration::from_mins(20);

pub(crate) async fn connect(lab: &Lab) -> Result<Client> {
    let mut config =
        Config::from_custom_kubeconfig(Kubeconfig::read_from(lab.join()?)?, &Default::default())
            .await?;
    config.proxy_url = None;
    Ok(config.try_into()?)
}

/// Waits until the NodeRuntime is Ready for a later generation than `after`.
pub(crate) async fn ready(client: &Client, name: &str, after: i64) -> Result {
    let is_ready = |runtime: Option<&NodeRuntime>| {
        runtime.and_then(|runtime| runtime.status.as_ref()).is_some_and(|status| {
            status.observed_generation > Some(after)
                && status
                    .conditions
                    .iter()
                    .any(|condition| condition.type_ == "Ready" && condition.status == "True")
        })
    };
    tokio::time::timeout(PATIENCE, await_condition(Api::all(client.clone()), name, is_ready))
        .await??;
    Ok(())
}

/// Waits until a pod of the default namespace runs.
pub(crate) async fn running(client: &Client, name: &str) -> Result {
    let pods = Api::namespaced(client.clone(), "default");
    tokio::time::timeout(PATIENCE, await_condition(pods, name, conditions::is_pod_running()))
        .await??;
    Ok(())
}
