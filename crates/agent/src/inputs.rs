//! What reaches the installer from outside the node: its NodeInstallation, and the signal to stop.

use std::pin::Pin;

use futures::future::Fuse;
use futures::{FutureExt, Stream, StreamExt};
use kube::api::DynamicObject;
use kube::runtime::watcher;

/// What the agent learns from outside the node.
pub(crate) enum Input {
    /// The NodeInstallation as it is now.
    Object(Box<DynamicObject>),
    /// The node has no NodeInstallation.
    Gone,
    /// The process is to end.
    Shutdown,
}

pub(crate) struct Inputs<'a, Shutdown> {
    pub(crate) updates: Pin<Box<dyn Stream<Item = watcher::Result<Option<DynamicObject>>> + Send>>,
    pub(crate) shutdown: Pin<&'a mut Fuse<Shutdown>>,
}

impl<Shutdown: Future<Output = ()>> Inputs<'_, Shutdown> {
    /// Waits for an input, and skips to the latest if several are ready. The future may be dropped
    /// without losing an input. [`Input::Shutdown`] comes only once.
    pub(crate) async fn next(&mut self) -> Input {
        loop {
            let mut update = tokio::select! {
                biased;
                () = &mut self.shutdown => return Input::Shutdown,
                Some(update) = self.updates.next() => Some(update),
            };
            let mut latest = None;
            while let Some(result) = update {
                match result {
                    Ok(Some(object)) => latest = Some(Input::Object(object.into())),
                    Ok(None) => latest = Some(Input::Gone),
                    Err(error) => tracing::warn!(%error, "cannot watch the NodeInstallation"),
                }
                update = self.updates.next().now_or_never().flatten();
            }
            if let Some(input) = latest {
                return input;
            }
        }
    }
}
