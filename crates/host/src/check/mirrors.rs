//! Asks the mirrors that a change gives containerd, as containerd would reach them.

use std::time::Duration;

use futures::future::join_all;
use shimwright_artifact::{NodeNetwork, PingError, ping_registry};
use shimwright_node_plan::Change;
use shimwright_node_plan::mirrors::{Answer, NewRegistry};
use tokio::time::{Instant, sleep};

use crate::interface::error::Error;
use crate::node::context::Node;
use crate::stage::registries::containerd::{EntryServer, servers_of};
use crate::stage::registries::repository::node_network;

/// How long a mirror may take to listen after the switch. systemd calls a simple service started as
/// soon as its process is there.
const START_UP: Duration = Duration::from_secs(20);
const ASK_EVERY: Duration = Duration::from_millis(500);

/// Fails, with nothing changed yet, unless each registry's mirrors will do.
pub(crate) async fn ask_mirrors(
    node: &Node,
    changes: &[&Change],
    registries: &[NewRegistry],
) -> Result<(), Error> {
    ask_until(node, changes, registries, Instant::now()).await
}

/// Like [`ask_mirrors`], as a part of the proof. A failure is not tried again by itself, since each
/// try would switch the node there and back.
pub(crate) async fn prove_mirrors(
    node: &Node,
    changes: &[&Change],
    registries: &[NewRegistry],
) -> Result<(), Error> {
    let asked = ask_until(node, changes, registries, Instant::now() + START_UP).await;
    asked.map_err(|error| Error::Check(error.into()))
}

async fn ask_until(
    node: &Node,
    changes: &[&Change],
    registries: &[NewRegistry],
    deadline: Instant,
) -> Result<(), Error> {
    if registries.is_empty() {
        return Ok(());
    }
    // A root that is at rest or offline has no daemon, and so no network to ask from.
    let Some(network) = node_network(node).await else { return Ok(()) };
    node.transcript.note_for_all(changes, "asking the mirrors");
    let replies = join_all(registries.iter().map(|new| ask_registry(&network, new, deadline)));
    for (new, Replies { answers, failures }) in registries.iter().zip(replies.await) {
        let registry = new.registry.host.as_str();
        if !new.accepts(&answers) {
            let failures = failures.join(". And ");
            return Err(Error::Mirrors { registry: registry.to_owned(), failures });
        }
        for failure in failures {
            tracing::warn!(registry, "containerd will pass over a mirror: {failure}");
        }
    }
    Ok(())
}

/// What the servers of one entry have said.
#[derive(Default)]
struct Replies {
    answers: Vec<Answer>,
    /// A sentence for each server that gave no answer.
    failures: Vec<String>,
}

/// Asks all the servers of an entry, and again until `deadline` while one that is down is the only hope.
async fn ask_registry(network: &NodeNetwork, new: &NewRegistry, deadline: Instant) -> Replies {
    let servers = servers_of(new);
    loop {
        let results = join_all(servers.iter().map(|server| ask_server(network, server))).await;
        let mut replies = Replies::default();
        for (server, result) in servers.iter().zip(results) {
            replies.answers.push(match result {
                Ok(()) => Answer::Given,
                Err(PingError::Down(_)) => Answer::Down,
                Err(_) => Answer::Wrong,
            });
            replies.failures.extend(result.err().map(|why| format!("{} {why}", server.address)));
        }
        let may_come_up =
            replies.answers.contains(&Answer::Down) && !replies.answers.contains(&Answer::Given);
        if !may_come_up || Instant::now() >= deadline {
            return replies;
        }
        sleep(ASK_EVERY).await;
    }
}

async fn ask_server(network: &NodeNetwork, server: &EntryServer) -> Result<(), PingError> {
    let mut failure = PingError::UnknownName("its address is no URL".into());
    for source in &server.attempts {
        match ping_registry(network, source).await {
            Ok(()) => return Ok(()),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}
