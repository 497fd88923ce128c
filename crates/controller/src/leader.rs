//! The one loop: take in news, plan, write, and take in what was written.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::OptionFuture;
use futures::{FutureExt, Stream, StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::cluster::{self, Cluster, News};
use crate::evictor::Evictor;
use crate::lease::Term;
use crate::observations::Observations;
use crate::reconcile::{self, Chain};
use crate::write::{Write, WriteError, Writer};
use crate::{Metrics, Settings};

/// Enough to hide the API server's latency, and few enough to stay inside its fair share.
const CONCURRENT_WRITES: usize = 16;
/// kubectl sends a file's objects one by one. Planned together, they share one restart.
const GATHER_EDITS: Duration = Duration::from_millis(200);
const LONGEST_GATHERING: Duration = Duration::from_secs(3);
/// In a large cluster there is always news. Between plans it is gathered for this many times as long as one took.
const REST_PER_PLAN: u32 = 4;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

pub(crate) struct Leader<'a> {
    writer: Writer,
    settings: &'a Settings,
    metrics: &'a Metrics,
    term: &'a Mutex<Term>,
    cluster: Cluster,
    evictor: Evictor,
    observations: Observations,
    /// How long the wait after the last failed write was.
    backoff: Option<Duration>,
    /// When to plan again without news.
    wake: Option<Instant>,
    /// Until when more news is waited for.
    gathering: Option<Instant>,
}

impl<'a> Leader<'a> {
    pub(crate) fn new(
        client: Client,
        settings: &'a Settings,
        metrics: &'a Metrics,
        term: &'a Mutex<Term>,
    ) -> Self {
        Self {
            evictor: Evictor::new(client.clone(), settings.namespace.clone()),
            writer: Writer::new(client, settings),
            settings,
            metrics,
            term,
            cluster: Cluster::default(),
            observations: Observations::default(),
            backoff: None,
            wake: None,
            gathering: None,
        }
    }

    /// Writes that are under way when `shutdown` ends are finished first.
    pub(crate) async fn lead(mut self, mut shutdown: impl Future<Output = ()> + Unpin) {
        let mut news = cluster::watch(&self.writer.client, &self.writer.namespace);
        let mut dirty = false;
        loop {
            let can_plan = self.cluster.is_synced();
            let wake = self.wake.filter(|_| can_plan).map(sleep_until);
            tokio::select! {
                biased;
                () = &mut shutdown => return,
                () = std::future::ready(()), if dirty && can_plan => {}
                Some(item) = news.next() => dirty |= self.observe(item),
                () = self.evictor.changed() => dirty = true,
                Some(()) = OptionFuture::from(wake) => dirty = true,
            }
            // One plan covers all the news that is waiting.
            let latest = Instant::now() + LONGEST_GATHERING;
            while let Some(item) = self.gather(&mut news, latest).await {
                dirty |= self.observe(item);
            }
            while self.evictor.changed().now_or_never().is_some() {
                dirty = true;
            }
            if dirty && self.cluster.is_synced() {
                dirty = self.pass().await;
            }
        }
    }

    fn observe(&mut self, news: News) -> bool {
        if self.cluster.is_edit(&news) {
            self.gathering = Some(Instant::now() + GATHER_EDITS);
        }
        self.cluster.observe(news)
    }

    async fn gather(
        &mut self,
        news: &mut (impl Stream<Item = News> + Unpin),
        latest: Instant,
    ) -> Option<News> {
        self.gathering.take_if(|until| (*until).min(latest) <= Instant::now());
        match self.gathering {
            Some(until) => timeout_at(until.min(latest), news.next()).await.ok()?,
            None => news.next().now_or_never()?,
        }
    }

    /// Plans and writes once, and says whether that gave cause to plan again.
    async fn pass(&mut self) -> bool {
        let now = Timestamp::now();
        let mut term = self.term.lock().await;
        let started = Instant::now();
        term.reservations.settle(|kind, node| self.cluster.version(kind, node), now);
        self.observations.evicting = self.evictor.progress();
        let mut pass = reconcile::pass(
            self.settings,
            &self.cluster,
            &mut term.reservations,
            &self.observations,
            now,
        );
        self.metrics.set_statuses(&pass.statuses);
        self.metrics.count_plan();
        self.gathering =
            self.gathering.max(Some(Instant::now() + started.elapsed() * REST_PER_PLAN));
        let (mut dirty, mut failed) = (false, false);
        if !pass.guarded.is_empty()
            && let Err(error) = term.renew().await
        {
            tracing::warn!(%error, "cannot store reservations");
            (pass.guarded, failed) = (Vec::new(), true);
        }
        drop(term);
        tracing::debug!(nodes = pass.pod_watches.len(), "need their pods known");
        self.evictor.set(pass.evictions);

        let chains = pass.guarded.into_iter().chain(pass.chains);
        let sent = stream::iter(chains).map(|chain| send(&self.writer, self.metrics, chain));
        let mut results = sent.buffer_unordered(CONCURRENT_WRITES).flat_map(stream::iter);
        let mut refusals = BTreeMap::<_, String>::new();
        while let Some((write, result)) = results.next().await {
            failed |= result.is_err();
            match (result, write) {
                (Ok(news), _) => dirty |= news.is_some_and(|it| self.cluster.observe(it)),
                (Err(WriteError::Refused(message)), Write::Class(runtime, _)) => {
                    // The same one in each pass, whichever answer comes first.
                    let known = refusals.entry(runtime).or_insert(message.clone());
                    *known = message.min(known.clone());
                }
                (Err(_), _) => {}
            }
        }
        dirty |= refusals != self.observations.refusals;
        self.observations.refusals = refusals;
        self.backoff =
            failed.then(|| self.backoff.map_or(FIRST_RETRY, |it| (it * 2).min(LONGEST_RETRY)));
        let until_deadline = pass
            .deadline
            .map(|at| at.duration_since(Timestamp::now()).try_into().unwrap_or_default());
        self.wake =
            self.backoff.into_iter().chain(until_deadline).min().map(|it| Instant::now() + it);
        dirty
    }
}

async fn send(
    writer: &Writer,
    metrics: &Metrics,
    chain: Chain,
) -> Vec<(Write, Result<Option<News>, WriteError>)> {
    let mut results = Vec::new();
    for write in chain {
        let result = writer.send(&write).await;
        let object = write.describe();
        match &result {
            Ok(_) => tracing::info!(object, "written"),
            Err(error @ WriteError::Stale) => tracing::debug!(object, %error, "not written"),
            Err(error) => tracing::warn!(object, %error, "not written"),
        }
        metrics.count_write(result.as_ref().err());
        let failed = result.is_err();
        results.push((write, result));
        if failed {
            break;
        }
    }
    results
}
