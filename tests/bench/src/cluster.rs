//! A client for a lab's API server.

use std::path::Path;
use std::time::Duration;

use kube::config::Kubeconfig;
use kube::runtime::wait::await_condition;
use kube::{Api, Client, Config};
use shimwright_api::NodeRuntime;
use shimwright_lab::Lab;

use crate::error::Result;

/// How many writes are sent at once: as many as the operator sends.
pub(crate) const WRITERS: usize = 16;
const PATIENCE: Duration = Duration::from_mins(20);

/// Joins the lab's network, and connects as its administrator.
pub(crate) async fn connect(lab: &Lab) -> Result<Client> {
    connect_as(&lab.join()?).await
}

/// Connects as the user of a kubeconfig, from a thread that has joined the lab's network.
pub(crate) async fn connect_as(kubeconfig: &Path) -> Result<Client> {
    let mut config =
        Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &Default::default())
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
