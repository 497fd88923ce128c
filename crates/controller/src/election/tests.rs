//! Replicas that stand for election at a scripted API server, on a paused clock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use shimwright_node_state::fleet::{Reservations, Reserved};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::lease::{Leadership, image_architectures};
use super::readiness::ReadySignal;
use crate::error::RequestError;
use crate::scripted::{Call, Reply, Server};
use crate::settings::Settings;

const MINUTE: Duration = Duration::from_secs(60);

/// What goes wrong with one request.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// The request is never carried out, and never answered.
    Hangs,
    /// The request is carried out, and its answer is lost.
    LosesAnswer,
}

/// One Lease, kept as an API server keeps it.
#[derive(Default)]
struct Store {
    lease: Value,
    version: u32,
    /// The faults of the next requests, one for each.
    faults: VecDeque<Fault>,
}

impl Store {
    fn answer(&mut self, call: &Call) -> Reply {
        let fault = self.faults.pop_front();
        if fault == Some(Fault::Hangs) {
            return Reply::Never;
        }
        if call.method != "GET" {
            if call.body["metadata"]["resourceVersion"] != self.lease["metadata"]["resourceVersion"]
            {
                return Reply::failure(409, "Conflict");
            }
            self.version += 1;
            self.lease = call.body.clone();
            self.lease["metadata"]["resourceVersion"] = json!(self.version.to_string());
        }
        match fault {
            Some(_) => Reply::Lost,
            None if self.lease.is_null() => Reply::failure(404, "NotFound"),
            None => Reply::Json(200, self.lease.clone()),
        }
    }
}

struct Election {
    server: Server,
    store: Arc<std::sync::Mutex<Store>>,
}

impl Election {
    fn new() -> Self {
        let store = Arc::new(std::sync::Mutex::new(Store::default()));
        let shared = Arc::clone(&store);
        Self { server: Server::new(move |call| shared.lock().unwrap().answer(call)), store }
    }

    async fn elect(&self, identity: &str) -> Leadership {
        self.elect_with(&Settings::new("ours", identity)).await
    }

    async fn elect_with(&self, settings: &Settings) -> Leadership {
        let mut already_sent = ReadySignal::<fn()> { on_ready: None };
        Leadership::acquire(&self.server.client, settings, &mut already_sent).await
    }

    fn inject(&self, fault: Fault, requests: usize) {
        self.store.lock().unwrap().faults.extend(std::iter::repeat_n(fault, requests));
    }

    fn spec(&self) -> Value {
        self.store.lock().unwrap().lease["spec"].clone()
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_lease_is_created_at_once_under_the_name_that_the_program_chose() {
    let election = Election::new();
    let mut settings = Settings::new("ours", "a");
    settings.names.lease = "acme".to_owned();
    let mut leader = election.elect_with(&settings).await;
    leader.renew().await.unwrap();
    let calls = election.server.calls();
    let leases = "/apis/coordination.k8s.io/v1/namespaces/ours/leases";
    assert_eq!(
        Vec::from_iter(calls.iter().map(|call| format!("{} {}", call.method, call.path))),
        [format!("GET {leases}/acme"), format!("POST {leases}"), format!("PUT {leases}/acme")]
    );
    assert_eq!(calls[1].body["metadata"]["name"], "acme");
    assert_eq!(election.server.now(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_lease_has_the_architectures_of_its_last_leader() {
    let election = Election::new();
    for architectures in [vec!["amd64".to_owned(), "s390x".to_owned()], Vec::new()] {
        let mut settings = Settings::new("ours", "a");
        settings.architectures = architectures;
        election.elect_with(&settings).await.release().await;
        let stored = election.store.lock().unwrap().lease.clone();
        let lease = serde_json::from_value(stored).unwrap();
        assert_eq!(image_architectures(&lease), settings.architectures);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_leaders_lease_is_taken_after_its_duration_with_its_reservations() {
    let election = Election::new();
    let mut dead = election.elect("a").await;
    dead.reservations.reserve(Reserved::Turn, "node", Some(7), Timestamp::UNIX_EPOCH);
    dead.renew().await.unwrap();
    let successor = election.elect("b").await;
    assert_eq!(election.server.now(), 16);
    assert_ne!(successor.reservations, Reservations::default());
    assert_eq!(successor.reservations, dead.reservations);
    assert_eq!(election.spec()["leaseTransitions"], 1);
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_is_renewed_is_never_taken_and_a_released_one_is_at_once() {
    let election = Election::new();
    let leader = Mutex::new(election.elect("a").await);
    tokio::select! {
        () = Leadership::keep(&leader) => panic!("the leader lost its lease"),
        result = timeout(10 * MINUTE, election.elect("b")) => assert!(result.is_err()),
    }
    leader.into_inner().release().await;
    election.elect("b").await;
    assert_eq!(election.server.now(), 600);
}

#[tokio::test(start_paused = true)]
async fn a_leader_steps_down_at_its_next_renewal_once_anyone_has_taken_the_lease() {
    // A later process of the same name does not wait for the Lease to lapse.
    for (successor, elected) in [("b", 16), ("a", 0)] {
        let election = Election::new();
        let deposed = Mutex::new(election.elect("a").await);
        election.elect(successor).await;
        let taken = election.spec();
        timeout(MINUTE, Leadership::keep(&deposed)).await.unwrap();
        assert_eq!(election.server.now(), elected + 2);
        assert_eq!(election.spec(), taken);
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_renew_steps_down_before_another_could_take_over() {
    let election = Election::new();
    let leader = Mutex::new(election.elect("a").await);
    election.inject(Fault::Hangs, 100);
    timeout(MINUTE, Leadership::keep(&leader)).await.unwrap();
    assert_eq!(election.server.now(), 10);
}

#[tokio::test(start_paused = true)]
async fn one_renewal_that_hangs_leaves_time_for_the_next() {
    let election = Election::new();
    let leader = Mutex::new(election.elect("a").await);
    election.inject(Fault::Hangs, 1);
    assert!(timeout(MINUTE, Leadership::keep(&leader)).await.is_err());
    assert_eq!(election.server.seconds_of("PUT")[..3], [2, 8, 10]);
}

#[tokio::test(start_paused = true)]
async fn a_renewal_whose_answer_is_lost_does_not_depose_the_leader() {
    let election = Election::new();
    let mut leader = election.elect("a").await;
    election.inject(Fault::LosesAnswer, 1);
    assert!(matches!(leader.renew().await, Err(RequestError::Failed(_))));
    leader.renew().await.unwrap();
    assert_eq!(election.store.lock().unwrap().version, 3);
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_waits_is_ready_once_it_has_read_the_lease_and_both_kinds() {
    // The Lease cannot be read for 2 s, and NodeInstallations cannot for 4 s.
    let server = Server::new(|call| match call.path.rsplit('/').next() {
        Some("shimwright-operator") if call.second < 2 => Reply::Lost,
        Some("shimwright-operator") => Reply::Json(200, json!({"spec": {"holderIdentity": "b"}})),
        Some("nodeinstallations") if call.second < 4 => Reply::Lost,
        _ => Reply::Json(200, json!({"metadata": {}, "items": []})),
    });
    let mut ready_at = None;
    let mut ready = ReadySignal { on_ready: Some(|| ready_at = Some(server.now())) };
    let settings = Settings::new("ours", "a");
    let election = Leadership::acquire(&server.client, &settings, &mut ready);
    assert!(timeout(Duration::from_secs(9), election).await.is_err());
    assert_eq!(ready_at, Some(4));
    assert_eq!(server.seconds_of("GET"), [0, 2, 2, 2, 4, 4, 4, 6, 8]);
}
