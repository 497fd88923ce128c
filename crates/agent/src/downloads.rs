//! The downloads that are under way. They make progress only while [`Downloads::next`] is awaited.

use std::collections::BTreeMap;
use std::task::Poll;

use futures::FutureExt;
use futures::future::BoxFuture;
use shimwright_api::Pin;
use shimwright_host::{Error, Host};
use shimwright_node_state::installer::{Download, DownloadId, Event};

use crate::failures::failure;

#[derive(Default)]
pub(crate) struct Downloads(BTreeMap<DownloadId, BoxFuture<'static, Result<Vec<Pin>, Error>>>);

impl Downloads {
    pub(crate) fn start(&mut self, host: Host, id: DownloadId, download: Download) {
        let run = async move {
            let (name, result) = match &download {
                Download::Assigned(name, payload) => (name, host.download(name, payload).await),
                Download::Recorded(name) => {
                    (name, host.download_recorded(name).await.map(|()| Vec::new()))
                }
            };
            result.inspect_err(|error| {
                tracing::error!(runtime = name.as_str(), %error, "cannot get its files");
            })
        };
        self.0.insert(id, run.boxed());
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Cancels a download. Dropping its future deletes what it had downloaded.
    pub(crate) fn cancel(&mut self, id: DownloadId) {
        self.0.remove(&id);
    }

    /// Runs all downloads until one ends. The future may be dropped without losing a download or
    /// its result.
    pub(crate) async fn next(&mut self) -> Event {
        let (id, result) = std::future::poll_fn(|context| {
            for (id, download) in &mut self.0 {
                if let Poll::Ready(result) = download.poll_unpin(context) {
                    return Poll::Ready((*id, result));
                }
            }
            Poll::Pending
        })
        .await;
        self.0.remove(&id);
        tracing::debug!(?id, "a download has ended");
        Event::Downloaded(id, result.map_err(|error| failure(&error)))
    }
}
