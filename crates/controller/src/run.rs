//! The one loop: take in news, plan, write, and take in what was written.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use futures::future::OptionFuture;
use futures::{FutureExt, StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use shimwright_api::Name;
use tokio::time::Instant;

use crate::cluster::{self, Cluster, News};
use crate::reconcile::{self, Chain};
use crate::write::{Write, WriteError};

/// Enough to hide the API server's latency, and few enough to stay inside its fair share.
const CONCURRENT_WRITES: usize = 16;
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// Runs the operator until `shutdown` ends. It outlasts any failure of the API server.
///
/// `on_ready` is called once it has seen the whole cluster.
pub async fn run(client: Client, on_ready: impl FnOnce(), shutdown: impl Future<Output = ()>) {
    let mut news = cluster::watch(&client);
    let mut shutdown = pin!(shutdown);
    let mut on_ready = Some(on_ready);
    let mut operator =
        Operator { client, cluster: Cluster::default(), refusals: BTreeMap::new(), retry: None };
    let mut dirty = false;
    loop {
        let can_plan = operator.cluster.is_synced();
        let retry = operator.retry.map(|(at, _)| at).filter(|_| can_plan);
        tokio::select! {
            biased;
            () = &mut shutdown => return,
            () = std::future::ready(()), if dirty && can_plan => {}
            Some(item) = news.next() => dirty |= operator.cluster.observe(item),
            Some(()) = OptionFuture::from(retry.map(tokio::time::sleep_until)) => dirty = true,
        }
        // One plan covers all the news that is waiting.
        while let Some(item) = news.next().now_or_never().flatten() {
            dirty |= operator.cluster.observe(item);
        }
        if dirty && operator.cluster.is_synced() {
            on_ready.take().into_iter().for_each(|ready| ready());
            dirty = operator.pass().await;
        }
    }
}

struct Operator {
    client: Client,
    cluster: Cluster,
    refusals: BTreeMap<Name, String>,
    /// When to plan again after a failed write, and how long that wait is.
    retry: Option<(Instant, Duration)>,
}

impl Operator {
    /// Plans and writes once, and says whether that gave cause to plan again.
    async fn pass(&mut self) -> bool {
        let chains = reconcile::writes(&self.cluster, &self.refusals, &Time(Timestamp::now()));
        let sent = stream::iter(chains).map(|chain| send(&self.client, chain));
        let results: Vec<_> = sent.buffered(CONCURRENT_WRITES).collect().await;

        let (mut dirty, mut failed, mut refusals) = (false, false, BTreeMap::new());
        for (write, result) in results.into_iter().flatten() {
            failed |= result.is_err();
            match (result, write) {
                (Ok(news), _) => dirty |= self.cluster.observe(news),
                (Err(WriteError::Refused(message)), Write::Class(runtime, _)) => {
                    refusals.entry(runtime).or_insert(message);
                }
                (Err(_), _) => {}
            }
        }
        dirty |= refusals != self.refusals;
        self.refusals = refusals;
        let wait = self.retry.map_or(FIRST_RETRY, |(_, last)| (last * 2).min(LONGEST_RETRY));
        self.retry = failed.then(|| (Instant::now() + wait, wait));
        dirty
    }
}

async fn send(client: &Client, chain: Chain) -> Vec<(Write, Result<News, WriteError>)> {
    let mut results = Vec::new();
    for write in chain {
        let result = write.send(client).await;
        let object = write.describe();
        match &result {
            Ok(_) => tracing::info!(object, "written"),
            Err(error @ WriteError::Stale) => tracing::debug!(object, %error, "not written"),
            Err(error) => tracing::warn!(object, %error, "not written"),
        }
        let failed = result.is_err();
        results.push((write, result));
        if failed {
            break;
        }
    }
    results
}
