//! How each way in which TLS can fail is reported.

use std::error::Error as _;
use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection};
use shimwright_artifact::{Downloader, Error, Keyring};

use crate::downloads::direct;
use crate::server::answer;

/// A self-signed certificate for 127.0.0.1, whose key is [`key`].
const CERTIFICATE: &[u8] = include_bytes!("../fixtures/loopback.crt");

/// The Ed25519 key whose seed is all zeros.
fn key() -> PrivatePkcs8KeyDer<'static> {
    let header = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
    [&header[..], &[0; 32]].concat().into()
}

fn ask_for_a_client_certificate(stream: &mut TcpStream) {
    #[allow(deprecated, reason = "the crate itself uses this provider")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let certificate = CertificateDer::from_pem_slice(CERTIFICATE).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone()).unwrap();
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider));
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier.build().unwrap())
        .with_single_cert(vec![certificate], key().into())
        .unwrap();
    drop(ServerConnection::new(config.into()).unwrap().complete_io(stream));
}

/// The error of an HTTPS download from a server that does `serve` with each connection.
async fn failure_from(serve: fn(&mut TcpStream), trusted: &[u8]) -> Error {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}/tool?signature=hunter2", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            serve(&mut stream);
            // Closing with unread bytes would reset the connection before the client has the
            // answer.
            drop(io::copy(&mut stream, &mut io::sink()));
        }
    });
    let mut network = direct();
    network.certificates = trusted.to_vec();
    let downloader = Downloader::new(&network).unwrap();
    downloader.digest_of(&url.parse().unwrap(), &Keyring::default()).await.unwrap_err()
}

#[tokio::test]
async fn a_server_that_answers_in_plain_http_does_not_speak_tls() {
    let error = failure_from(|stream| stream.write_all(&answer(400, "", b"")).unwrap(), b"").await;
    assert!(matches!(error, Error::NoTls), "{error:?}");
}

#[tokio::test]
async fn a_certificate_of_an_unknown_issuer_is_not_trusted() {
    assert_eq!(
        failure_from(ask_for_a_client_certificate, b"").await.to_string(),
        "the server is not trusted: invalid peer certificate: UnknownIssuer; \
         if a private authority signed it, add that to the CA bundle"
    );
}

#[tokio::test]
async fn a_missing_client_certificate_is_named() {
    assert_eq!(
        failure_from(ask_for_a_client_certificate, CERTIFICATE).await.to_string(),
        "the server wants a client certificate that it trusts (received fatal alert: \
         CertificateRequired); set one in the node's config for that registry"
    );
}

#[tokio::test]
async fn the_clients_error_is_kept_as_a_source_without_the_url() {
    let error = failure_from(ask_for_a_client_certificate, b"").await;
    let sources = Vec::from_iter(std::iter::successors(error.source(), |&cause| cause.source()));
    assert!(sources.iter().any(|cause| cause.is::<reqwest::Error>()), "{error:?}");
    assert!(!format!("{error:?}").contains("hunter2"), "{error:?}");
}
