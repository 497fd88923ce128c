//! The leader's loop: take in watch events, plan, write, and take in what was written.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::OptionFuture;
use futures::{FutureExt, Stream, StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use kube::{Client, ResourceExt};
use shimwright_node_state::fleet::Reserved;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};
use tracing::Instrument;

use crate::election::lease::Leadership;
use crate::error::RequestError;
use crate::metrics::prometheus::Metrics;
use crate::metrics::turn_timer::TurnTimer;
use crate::reconcile::observations::Observations;
use crate::reconcile::pass;
use crate::settings::Settings;
use crate::watch::cluster::{Cluster, WatchEvent};
use crate::watch::holding_pods::HoldWatches;
use crate::watch::pod_watches::PodWatches;
use crate::watch::stream::{WatchFailed, watch_all};
use crate::write::evictor::Evictor;
use crate::write::request::{Chain, Write};
use crate::write::writer::Writer;

/// How many writes are sent at once: enough to hide the API server's latency, and few enough to
/// stay inside the operator's fair share.
const CONCURRENT_WRITES: usize = 16;
/// How long to wait for more edits after one that may cost a restart or a drain. kubectl sends a
/// file's objects one by one, and runtimes that are planned together share those.
const GATHER_EDITS: Duration = Duration::from_millis(200);
const LONGEST_GATHERING: Duration = Duration::from_secs(3);
/// After a plan, events are gathered for this many times as long as the plan took. A large cluster
/// always has new events, which would otherwise keep the operator planning.
const REST_PER_PLAN: u32 = 4;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

pub(crate) struct Leader<'a> {
    writer: Writer,
    settings: &'a Settings,
    metrics: &'a Metrics,
    leadership: &'a Mutex<Leadership>,
    cluster: Cluster,
    evictor: Evictor,
    pod_watches: PodWatches,
    hold_watches: HoldWatches,
    observations: Observations,
    turn_timer: TurnTimer,
    /// The last wait after a failed write. It doubles while writes keep failing.
    backoff: Option<Duration>,
    /// When to plan again even if no event comes.
    wake: Option<Instant>,
    /// Until when more events are waited for before the next plan.
    gathering: Option<Instant>,
}

impl<'a> Leader<'a> {
    pub(crate) fn new(
        client: Client,
        settings: &'a Settings,
        metrics: &'a Metrics,
        leadership: &'a Mutex<Leadership>,
    ) -> Self {
        Self {
            evictor: Evictor::new(shimwright_lists::patient(&client), settings),
            pod_watches: PodWatches::new(shimwright_lists::patient(&client)),
            hold_watches: HoldWatches::new(shimwright_lists::patient(&client)),
            writer: Writer::new(client, settings),
            settings,
            metrics,
            leadership,
            cluster: Cluster::default(),
            observations: Observations::default(),
            turn_timer: TurnTimer::default(),
            backoff: None,
            wake: None,
            gathering: None,
        }
    }

    /// Leads until `shutdown` ends. Writes that are under way by then are finished first.
    pub(crate) async fn lead(mut self, mut shutdown: impl Future<Output = ()> + Unpin) {
        let mut events = watch_all(&self.writer.client, self.settings);
        let mut dirty = false;
        let mut passes = 0_u64;
        loop {
            let can_plan = self.cluster.is_synced();
            if !can_plan {
                self.metrics.health().note_listing(Instant::now().into_std());
            }
            let wake = if can_plan { self.wake.map(sleep_until) } else { None };
            tokio::select! {
                biased;
                () = &mut shutdown => return,
                () = std::future::ready(()), if dirty && can_plan => {}
                Some(item) = events.next() => dirty |= self.observe(item),
                () = self.evictor.changed() => dirty = true,
                () = self.pod_watches.changed(&mut self.observations.pods) => dirty = true,
                () = self.hold_watches.changed(&mut self.observations.holding_pods) => dirty = true,
                Some(()) = OptionFuture::from(wake) => dirty = true,
            }
            // One plan covers all the events that are waiting.
            let latest = Instant::now() + LONGEST_GATHERING;
            while let Some(item) = self.gather(&mut events, latest).await {
                dirty |= self.observe(item);
            }
            while self.evictor.changed().now_or_never().is_some() {
                dirty = true;
            }
            while self.pod_watches.changed(&mut self.observations.pods).now_or_never().is_some() {
                dirty = true;
            }
            let holding_pods = &mut self.observations.holding_pods;
            while self.hold_watches.changed(holding_pods).now_or_never().is_some() {
                dirty = true;
            }
            if dirty && self.cluster.is_synced() {
                passes += 1;
                dirty =
                    self.pass().instrument(tracing::info_span!("reconcile", pass = passes)).await;
            }
        }
    }

    /// Takes in an event, and says whether to plan again.
    fn observe(&mut self, event: Result<WatchEvent, WatchFailed>) -> bool {
        let Ok(event) = event else {
            self.metrics.health().note_failed_watch(Instant::now().into_std());
            return false;
        };
        if let Some(runtime) = self.cluster.edited_runtime(&event) {
            tracing::debug!(%runtime, "edited");
            self.observations.refusals.forget(&runtime);
            let now = Instant::now();
            // Any edit prolongs a wait, since the rest of its file may be still to come.
            let is_gathering = self.gathering.is_some_and(|until| until > now);
            if is_gathering || self.cluster.may_disrupt(&event) {
                self.gathering = Some(now + GATHER_EDITS);
            }
        }
        self.cluster.observe(event)
    }

    /// The next event that is waiting, or that comes while events are being gathered.
    async fn gather<T>(
        &mut self,
        events: &mut (impl Stream<Item = T> + Unpin),
        latest: Instant,
    ) -> Option<T> {
        self.gathering.take_if(|until| (*until).min(latest) <= Instant::now());
        match self.gathering {
            Some(until) => timeout_at(until.min(latest), events.next()).await.ok()?,
            None => events.next().now_or_never()?,
        }
    }

    /// Plans and writes once, and says whether that gave cause to plan again.
    async fn pass(&mut self) -> bool {
        let now = Timestamp::now();
        self.count_proven_turns(now);
        let mut leadership = self.leadership.lock().await;
        let started = Instant::now();
        leadership.reservations.settle(|kind, node| self.cluster.version(kind, node), now);
        self.observations.refusals.expire(now);
        self.observations.evicting = self.evictor.progress();
        let mut pass = pass::pass(
            self.settings,
            &self.cluster,
            &mut leadership.reservations,
            &self.observations,
            now,
        );
        self.metrics.set_statuses(&pass.statuses);
        self.metrics.count_plan();
        tracing::debug!(took = ?started.elapsed(), "planned");
        self.gathering =
            self.gathering.max(Some(Instant::now() + started.elapsed() * REST_PER_PLAN));
        let mut is_stored = true;
        if !pass.guarded.is_empty()
            && let Err(error) = leadership.renew().await
        {
            tracing::warn!(%error, "cannot write the lease, so no node gets a turn or a ready label until it can");
            pass.guarded.clear();
            is_stored = false;
        }
        let mut urgent = pass.pod_watches.clone();
        urgent.retain(|node| leadership.reservations.released_from(node).is_some());
        drop(leadership);
        self.evictor.set(pass.evictions);
        self.hold_watches.set(&pass.hold_watches, &mut self.observations.holding_pods);
        let next_turn =
            self.pod_watches.set(&pass.pod_watches, &urgent, &mut self.observations.pods);

        let sent = self.send_all(pass.guarded.into_iter().chain(pass.chains), &pass.reserved).await;
        self.turn_timer.start(self.cluster.installations.values().map(|found| &found.object));
        self.backoff = (sent.has_failed || !is_stored)
            .then(|| self.backoff.map_or(FIRST_RETRY, |last| (last * 2).min(LONGEST_RETRY)));
        let until_deadline = pass
            .deadline
            .map(|at| at.duration_since(Timestamp::now()).try_into().unwrap_or_default());
        let wait = [self.backoff, until_deadline, next_turn].into_iter().flatten().min();
        self.wake = wait.map(|wait| Instant::now() + wait);
        sent.has_changed
    }

    fn count_proven_turns(&mut self, now: Timestamp) {
        let installations = &self.cluster.installations;
        let proven =
            self.turn_timer.stop(|node| installations.get(node).map(|found| &found.object), now);
        for turn in &proven {
            self.metrics.count_turn(turn);
        }
    }

    /// Sends the writes, and takes in each answer. `reserved` is what was reserved for them.
    async fn send_all(
        &mut self,
        chains: impl Iterator<Item = Chain>,
        reserved: &BTreeMap<String, Vec<Reserved>>,
    ) -> Sent {
        let refusals = &mut self.observations.refusals;
        refusals.start_writing();
        let mut sent = Sent::default();
        let mut unused = Vec::new();
        let requests = stream::iter(chains).map(|chain| send(&self.writer, self.metrics, chain));
        let mut results = requests.buffer_unordered(CONCURRENT_WRITES).flat_map(stream::iter);
        while let Some(Answered { write, result }) = results.next().await {
            sent.has_failed |= result.is_err();
            match result {
                Ok(event) => {
                    refusals.note_written(&self.cluster, &write);
                    sent.has_changed |= event.is_some_and(|event| self.cluster.observe(event));
                }
                Err(RequestError::Refused(status)) => {
                    sent.has_changed |= refusals.note_refused(
                        &self.cluster,
                        &write,
                        &status.message,
                        Timestamp::now(),
                    );
                    unused.extend(unused_reservations(&write, reserved));
                }
                Err(_) => {}
            }
        }
        sent.has_changed |= refusals.have_changed();
        if !unused.is_empty() {
            let mut leadership = self.leadership.lock().await;
            for UnusedReservation { kind, node } in unused {
                leadership.reservations.cancel(kind, &node);
            }
        }
        sent
    }
}

/// What came of a pass's writes.
#[derive(Default)]
struct Sent {
    has_changed: bool,
    has_failed: bool,
}

/// A write that was sent, and what came of it.
struct Answered {
    write: Write,
    result: Result<Option<WatchEvent>, RequestError>,
}

/// A reservation for a write that will not land.
struct UnusedReservation {
    kind: Reserved,
    node: String,
}

/// The reservations of a write that was refused, and of the patch that would have followed it.
fn unused_reservations(
    refused: &Write,
    reserved: &BTreeMap<String, Vec<Reserved>>,
) -> Vec<UnusedReservation> {
    let (node, kinds): (_, &[_]) = match refused {
        Write::Installation(object) => (object.name_any(), &[Reserved::Turn, Reserved::ReadyLabel]),
        Write::Node { node, .. } => (node.clone(), &[Reserved::ReadyLabel]),
        _ => return Vec::new(),
    };
    let unused = reserved.get(&node).into_iter().flatten().filter(|kind| kinds.contains(kind));
    unused.map(|kind| UnusedReservation { kind: *kind, node: node.clone() }).collect()
}

/// Sends a chain's writes in order, up to the first that fails.
async fn send(writer: &Writer, metrics: &Metrics, chain: Chain) -> Vec<Answered> {
    let mut results = Vec::new();
    for write in chain {
        let result = writer.send(&write).await;
        let object = write.describe();
        match &result {
            Ok(_) => tracing::info!(object, "written"),
            Err(error @ RequestError::Stale) => tracing::debug!(object, %error, "not written"),
            Err(error) => tracing::warn!(object, %error, "not written"),
        }
        metrics.count_write(result.as_ref().err());
        let failed = result.is_err();
        results.push(Answered { write, result });
        if failed {
            break;
        }
    }
    results
}
