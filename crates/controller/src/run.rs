//! The operator's life: stand for election, and lead for as long as the Lease is held.

use std::pin::pin;

use kube::Client;
use tokio::sync::Mutex;

use crate::election::lease::Leadership;
use crate::election::readiness::ReadySignal;
use crate::leader::Leader;
use crate::metrics::prometheus::Metrics;
use crate::settings::Settings;

/// Runs the operator until `shutdown` ends. It outlasts any failure of the API server.
///
/// `on_ready` is called once the operator has read its Lease, NodeRuntimes and NodeInstallations,
/// and so could lead. `client` should have `default_retry` off, or an eviction that a disruption
/// budget refuses hangs. The future is `Send` if `on_ready` and `shutdown` are.
///
/// # Cancellation
///
/// Dropping the future is safe at any moment, since all state is in the cluster. It is like a
/// crash: writes that were sent may still land, the next leader waits 15 s for the Lease, and
/// `metrics` keep their last values. Ending `shutdown` instead finishes the writes that are under
/// way, and hands the Lease over at once.
pub async fn run(
    client: Client,
    settings: &Settings,
    metrics: &Metrics,
    on_ready: impl FnOnce(),
    shutdown: impl Future<Output = ()>,
) {
    let mut shutdown = pin!(shutdown);
    let mut ready = ReadySignal { on_ready: Some(on_ready) };
    loop {
        let leadership = tokio::select! {
            () = &mut shutdown => return,
            leadership = Leadership::acquire(&client, settings, &mut ready) => Mutex::new(leadership),
        };
        tracing::info!(identity = settings.identity, "leading");
        metrics.set_leading(true);
        // The leader lists only after the Lease was taken. So each turn and each ready label that
        // an earlier leader sent is either in those lists or in the Lease's reservations.
        let leader = Leader::new(client.clone(), settings, metrics, &leadership);
        let is_shutting_down = tokio::select! {
            () = leader.lead(&mut shutdown) => true,
            () = Leadership::keep(&leadership) => false,
        };
        metrics.set_leading(false);
        if is_shutting_down {
            return leadership.into_inner().release().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::scripted::{Reply, Server};

    #[tokio::test(start_paused = true)]
    async fn the_operator_can_be_spawned_and_stops_while_the_api_server_is_silent() {
        fn require_send<F: Future + Send>(future: F) -> F {
            future
        }
        let server = Server::new(|_| Reply::Never);
        let client = server.client.clone();
        let operator = tokio::spawn(async move {
            let settings = Settings::new("shimwright", "a");
            let metrics = Metrics::default();
            let shutdown = tokio::time::sleep(Duration::from_secs(40));
            require_send(run(client, &settings, &metrics, || panic!("ready"), shutdown)).await;
        });
        operator.await.unwrap();
        assert_eq!(server.seconds_of("GET"), [0, 32]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_operator_becomes_ready_plans_and_hands_the_lease_over_when_it_stops() {
        let server = Server::new(|call| match call.method.as_str() {
            "GET" if call.path.contains("/leases/") => Reply::failure(404, "NotFound"),
            "GET" if call.query.contains("watch=true") => Reply::Never,
            "GET" => Reply::Json(200, json!({"metadata": {"resourceVersion": "1"}, "items": []})),
            _ => {
                let mut lease = call.body.clone();
                lease["metadata"]["resourceVersion"] = json!("1");
                Reply::Json(200, lease)
            }
        });
        let settings = Settings::new("shimwright", "a");
        let metrics = Metrics::default();
        let mut was_ready = false;
        let mut while_leading = String::new();
        let shutdown = async {
            tokio::time::sleep(Duration::from_secs(5)).await;
            while_leading = metrics.to_string();
        };
        run(server.client.clone(), &settings, &metrics, || was_ready = true, shutdown).await;

        assert!(was_ready);
        assert!(while_leading.contains("\nshimwright_leader 1\n"), "{while_leading}");
        assert!(!while_leading.contains("\nshimwright_plans_total 0\n"), "{while_leading}");
        assert!(metrics.to_string().contains("\nshimwright_leader 0\n"));
        assert_eq!(server.seconds_of("PUT"), [2, 4, 5]);
        let released = server.calls().pop().unwrap();
        assert!(released.body["spec"]["holderIdentity"].is_null(), "{released:?}");
    }
}
