//! Evictions from one node, at a scripted API server and on a paused clock.

use serde_json::{Value, json};
use tokio::time::timeout;

use super::*;
use crate::scripted::{Reply, Server};

const MINUTE: Duration = Duration::from_secs(60);

fn pod(name: &str, class: &str) -> Value {
    json!({
        "metadata": {"namespace": "apps", "name": name, "uid": format!("uid-of-{name}"), "resourceVersion": "1"},
        "spec": {"runtimeClassName": class, "containers": []},
    })
}

fn drain_of(class: &str) -> Evictions {
    let mut evictions = Evictions::default();
    evictions.drained.insert(class.to_owned());
    evictions
}

/// A node with these pods. Its watch shows `later` once, and a budget refuses the first evictions.
fn node_with(pods: &[Value], mut later: Option<Reply>, mut refusals: usize) -> Server {
    let list = json!({"metadata": {"resourceVersion": "1"}, "items": pods});
    Server::new(move |call| match call.method.as_str() {
        "GET" if call.query.contains("watch=true") => later.take().unwrap_or(Reply::Never),
        "GET" => Reply::Json(200, list.clone()),
        _ if refusals > 0 => {
            refusals -= 1;
            let details = json!({"causes": [{"message": "the budget web needs 2 pods"}]});
            let status =
                json!({"kind": "Status", "status": "Failure", "code": 429, "details": details});
            Reply::Json(429, status)
        }
        _ => Reply::Json(201, json!({"kind": "Status", "status": "Success", "code": 201})),
    })
}

fn draining(server: &Server) -> Evictor {
    let mut evictor = Evictor::new(server.client.clone(), &Settings::new("ours", "a"));
    evictor.set([("node".to_owned(), drain_of("vm"))].into());
    evictor
}

/// The pods that are left after the next change, or `None` if a minute brings no change.
async fn next_left(evictor: &mut Evictor) -> Option<Vec<String>> {
    timeout(MINUTE, evictor.changed()).await.ok()?;
    Some(evictor.progress()["node"].left.clone())
}

#[tokio::test(start_paused = true)]
async fn a_pod_is_evicted_once_by_its_uid_and_is_left_until_it_has_gone() {
    let deleted = json!({"type": "DELETED", "object": pod("web", "vm")});
    let later = Reply::WatchEvent(MINUTE / 2, deleted);
    let server = node_with(&[pod("web", "vm"), pod("other", "runc")], Some(later), 0);
    let mut evictor = draining(&server);
    assert_eq!(next_left(&mut evictor).await.unwrap(), ["apps/web is terminating"]);
    assert_eq!(next_left(&mut evictor).await.unwrap(), [""; 0]);
    assert_eq!(server.now(), 30);
    assert_eq!(server.seconds_of("POST"), [0]);
    let calls = server.calls();
    assert!(calls[0].query.contains("spec.nodeName%3Dnode"), "{}", calls[0].query);
    assert_eq!(calls[1].path, "/api/v1/namespaces/apps/pods/web/eviction");
    assert_eq!(calls[1].body["deleteOptions"]["preconditions"]["uid"], "uid-of-web");
}

#[tokio::test(start_paused = true)]
async fn a_refused_eviction_names_the_budget_and_is_tried_every_five_seconds() {
    let server = node_with(&[pod("web", "vm")], None, 3);
    let mut evictor = draining(&server);
    let refused = "apps/web cannot be evicted: the budget web needs 2 pods";
    assert_eq!(next_left(&mut evictor).await.unwrap(), [refused]);
    assert_eq!(next_left(&mut evictor).await.unwrap(), ["apps/web is terminating"]);
    assert_eq!(server.seconds_of("POST"), [0, 5, 10, 15]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_is_already_terminating_is_waited_for_and_not_evicted() {
    let mut ending = pod("web", "vm");
    ending["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
    let server = node_with(&[ending], None, 0);
    assert_eq!(next_left(&mut draining(&server)).await.unwrap(), ["apps/web is terminating"]);
    assert!(server.seconds_of("POST").is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_pods_are_not_listed_yet_does_not_look_drained() {
    let mut evictor = draining(&Server::new(|_| Reply::Never));
    assert_eq!(next_left(&mut evictor).await, None);
    assert!(evictor.progress().is_empty());
}

#[tokio::test(start_paused = true)]
async fn evictions_stop_once_the_plan_no_longer_asks_for_them() {
    let server = node_with(&[pod("web", "vm")], None, usize::MAX);
    let mut evictor = draining(&server);
    next_left(&mut evictor).await.unwrap();
    evictor.set(BTreeMap::new());
    assert_eq!(next_left(&mut evictor).await, None);
    assert_eq!(server.seconds_of("POST"), [0]);
}
