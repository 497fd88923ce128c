//! What counts as a registry's answer.

use shimwright_artifact::{Location, NodeNetwork, PingError, Source, ping_registry};

use crate::server::{Server, answer};

fn plain_source(host: &str) -> Source {
    let mut source = Source::new(Location { host: host.to_owned(), path: String::new() });
    source.is_plain_http = true;
    source
}

async fn ping_answered_with(status: u16) -> Result<(), PingError> {
    let server = Server::start(move |_| answer(status, "", b""));
    ping_registry(&NodeNetwork::default(), &plain_source(&server.host)).await
}

#[tokio::test]
async fn a_challenge_is_an_answer_and_a_missing_page_is_none() {
    for status in [200, 401, 429] {
        ping_answered_with(status).await.unwrap();
    }
    for status in [400, 403, 404] {
        let error = ping_answered_with(status).await.unwrap_err();
        assert!(matches!(error, PingError::NoRegistry(_)), "{error:?}");
    }
}

#[tokio::test]
async fn a_server_that_is_out_of_service_is_down() {
    let server = Server::start(|_| answer(503, "retry-after: 600\r\n", b""));
    let result = ping_registry(&NodeNetwork::default(), &plain_source(&server.host)).await;
    assert!(matches!(result, Err(PingError::Down(_))), "{result:?}");
}

#[tokio::test]
async fn a_mirror_is_asked_under_its_path_and_through_the_daemons_proxy() {
    let proxy = Server::start(|_| answer(200, "", b""));
    let mut node = NodeNetwork::default();
    node.environment.insert("HTTP_PROXY".to_owned(), format!("http://{}", proxy.host));
    let mut source = plain_source("mirror.invalid");
    source.api_path = "/hub/v2".to_owned();
    source.stands_for = Some("docker.io".to_owned());
    ping_registry(&node, &source).await.unwrap();
    assert_eq!(proxy.requests()[0].target(), "http://mirror.invalid/hub/v2/?ns=docker.io");
}
