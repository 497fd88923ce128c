//! Tells the program, once, that this replica could lead.

use kube::api::ListParams;
use kube::{Api, Client};
use shimwright_api::{NodeInstallation, NodeRuntime};

use crate::error::RequestError;

/// The program's `on_ready`, until it has been called.
///
/// An async closure would do the same job, but the compiler cannot prove that a future which holds
/// one is `Send`.
pub(crate) struct ReadySignal<F> {
    pub(crate) on_ready: Option<F>,
}

impl<F: FnOnce()> ReadySignal<F> {
    /// Calls `on_ready` if both of Shimwright's kinds can be read. Call this only after the Lease
    /// could be read too.
    pub(super) async fn send_if_ready(&mut self, client: &Client) {
        if self.on_ready.is_none() {
            return;
        }
        if let Err(error) = RequestError::in_time(read_both_kinds(client)).await {
            tracing::warn!(%error, "not ready: cannot list NodeRuntimes or NodeInstallations; run `shimwright doctor`");
        } else if let Some(on_ready) = self.on_ready.take() {
            on_ready();
        }
    }
}

async fn read_both_kinds(client: &Client) -> kube::Result<()> {
    let one = ListParams::default().limit(1);
    Api::<NodeRuntime>::all(client.clone()).list_metadata(&one).await?;
    Api::<NodeInstallation>::all(client.clone()).list_metadata(&one).await?;
    Ok(())
}
