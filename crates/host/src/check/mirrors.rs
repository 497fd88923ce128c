//! Asks the mirrors that a change gives containerd, as containerd would reach them.

use std::time::Duration;

use futures::future::join_all;
use shimwright_artifact::{NodeNetwork, PingError, ping_registry};
use shimwright_node_plan::Change;
use shimwright_node_plan::mirrors::{Answer, NewRegistry, Reply, may_be_mended};
use shimwright_node_plan::record::Step;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::interface::error::Error;
use crate::node::context::Node;
use crate::stage::registries::containerd::{EntryServer, servers_of};
use crate::stage::registries::repository::node_network;

/// How long a mirror may take to listen after the switch. systemd calls a simple service started as
/// soon as its process is there.
const START_UP: Duration = Duration::from_secs(20);
const ASK_EVERY: Duration = Duration::from_millis(500);
/// How long the other mirrors of an entry get once one has answered. They are waited for only so
/// that the log can say what is wrong with them.
const GRACE: Duration = Duration::from_secs(1);

/// Asks each registry's mirrors, with nothing changed yet. Gives the registries that have failed in a
/// way that `steps` may mend, which are left to [`prove_mirrors`]. Any other failure is an error.
pub(crate) async fn ask_mirrors(
    node: &Node,
    changes: &[&Change],
    registries: &[NewRegistry],
    steps: &[Step],
) -> Result<Vec<NewRegistry>, Error> {
    let mut left_to_proof = Vec::new();
    for asked in find_unacceptable(node, changes, registries, Instant::now()).await {
        if !may_be_mended(&asked.replies, steps) {
            return Err(asked.error());
        }
        left_to_proof.push(asked.new.clone());
    }
    Ok(left_to_proof)
}

/// Asks the mirrors as a part of the proof. A failure is not tried again by itself, since each try
/// would switch the node there and back.
pub(crate) async fn prove_mirrors(
    node: &Node,
    changes: &[&Change],
    registries: &[NewRegistry],
) -> Result<(), Error> {
    let failed = find_unacceptable(node, changes, registries, Instant::now() + START_UP).await;
    match failed.first() {
        Some(asked) => Err(Error::Check(asked.error().into())),
        None => Ok(()),
    }
}

/// Asks all the `registries`, and gives those whose answers will not do.
async fn find_unacceptable<'a>(
    node: &Node,
    changes: &[&Change],
    registries: &'a [NewRegistry],
    deadline: Instant,
) -> Vec<Asked<'a>> {
    if registries.is_empty() {
        return Vec::new();
    }
    // A root that is at rest or offline has no daemon, and so no network to ask from.
    let Some(network) = node_network(node).await else { return Vec::new() };
    node.transcript.note_for_all(changes, "asking the mirrors");
    let all = join_all(registries.iter().map(|new| ask_registry(&network, new, deadline))).await;
    let mut unacceptable = Vec::new();
    for asked in all {
        if asked.new.accepts(&asked.replies, &node.settings.proven_elsewhere) {
            let registry = asked.new.registry.host.as_str();
            for failure in &asked.failures {
                tracing::warn!(registry, "containerd will pass over a mirror: {failure}");
            }
        } else {
            unacceptable.push(asked);
        }
    }
    unacceptable
}

/// An entry, and what its servers have said.
struct Asked<'a> {
    new: &'a NewRegistry,
    replies: Vec<Reply>,
    /// A sentence for each server that gave no answer.
    failures: Vec<String>,
}

impl Asked<'_> {
    fn has(&self, answer: Answer) -> bool {
        self.replies.iter().any(|reply| reply.answer == answer)
    }

    fn error(&self) -> Error {
        let registry = self.new.registry.host.to_string();
        Error::Mirrors { registry, failures: self.failures.join(". And ") }
    }
}

/// Asks all the servers of an entry, and again until `deadline` while one that is down is the only hope.
async fn ask_registry<'a>(
    network: &NodeNetwork,
    new: &'a NewRegistry,
    deadline: Instant,
) -> Asked<'a> {
    let servers = servers_of(new);
    loop {
        let pings = Vec::from_iter(servers.iter().map(|server| ask_server(network, server)));
        let mut asked = Asked { new, replies: Vec::new(), failures: Vec::new() };
        for (server, result) in servers.iter().zip(join_with_grace(pings).await) {
            asked
                .replies
                .push(Reply { answer: answer_of(&result), is_on_node: server.is_on_node() });
            asked.failures.extend(result.err().map(|why| format!("{} {why}", server.address)));
        }
        let may_come_up = asked.has(Answer::Down) && !asked.has(Answer::Given);
        if !may_come_up || Instant::now() >= deadline {
            return asked;
        }
        sleep(ASK_EVERY).await;
    }
}

/// The result of each of `pings`, in order. Once one has succeeded, the others get only [`GRACE`].
async fn join_with_grace(
    pings: Vec<impl Future<Output = Result<(), PingError>>>,
) -> Vec<Result<(), PingError>> {
    let answered = &CancellationToken::new();
    let limited = pings.into_iter().map(|ping| async move {
        let grace = async {
            answered.cancelled().await;
            sleep(GRACE).await;
        };
        let result = tokio::select! {
            result = ping => result,
            () = grace => Err(PingError::Down("another mirror answered sooner".into())),
        };
        if result.is_ok() {
            answered.cancel();
        }
        result
    });
    join_all(limited).await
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

fn answer_of(result: &Result<(), PingError>) -> Answer {
    match result {
        Ok(()) => Answer::Given,
        // Only the text of a failed lookup tells a name that does not exist from a resolver that is
        // down. A misspelt name is still refused, by the first node that gets it.
        Err(PingError::Down(_) | PingError::UnknownName(_)) => Answer::Down,
        Err(PingError::Untrusted(_)) => Answer::Untrusted,
        Err(_) => Answer::Wrong,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn ping(after: Duration, result: Result<(), PingError>) -> Result<(), PingError> {
        sleep(after).await;
        result
    }

    async fn answers_of(pings: Vec<impl Future<Output = Result<(), PingError>>>) -> Vec<Answer> {
        join_with_grace(pings).await.iter().map(answer_of).collect()
    }

    #[tokio::test]
    async fn a_silent_mirror_is_not_waited_for_once_another_has_answered() {
        let pings = vec![ping(GRACE * 20, Ok(())), ping(Duration::ZERO, Ok(()))];
        assert_eq!(answers_of(pings).await, [Answer::Down, Answer::Given]);
    }

    #[tokio::test]
    async fn a_slow_mirror_is_waited_for_while_no_other_has_answered() {
        let pings = vec![ping(Duration::ZERO, Err(PingError::NoTls)), ping(GRACE * 2, Ok(()))];
        assert_eq!(answers_of(pings).await, [Answer::Wrong, Answer::Given]);
    }

    #[test]
    fn a_failed_lookup_may_be_an_outage() {
        assert_eq!(answer_of(&Err(PingError::UnknownName("try again".into()))), Answer::Down);
    }
}
