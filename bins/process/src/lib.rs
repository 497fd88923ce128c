//! What both of Shimwright's long-running binaries need: logging, signals, probes and a client.
//!
//! It installs process-wide state, so it is for binaries and not for embedding.

use std::fmt::Display;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::pin::Pin;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

/// The flags of a binary that runs in a pod.
#[derive(Debug, clap::Args)]
pub struct PodArgs {
    /// The port of /healthz and /readyz
    #[arg(long, default_value_t = 8081)]
    probe_port: u16,
    /// error, warn, info, debug or trace
    #[arg(long, default_value = "info")]
    log_level: tracing::Level,
}

/// Why a binary cannot start.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum StartError {
    #[error("cannot listen for signals: {0}")]
    Signals(io::Error),
    #[error("cannot serve probes on port {0}: {1}; choose another --probe-port")]
    Probes(u16, io::Error),
    #[error("cannot find a cluster: {0}; run in a pod, or set KUBECONFIG")]
    Client(Box<kube::Error>),
}

/// A started process.
pub struct Pod {
    /// A client for the cluster that it runs in.
    pub client: kube::Client,
    /// Makes /readyz succeed.
    pub on_ready: Box<dyn FnOnce()>,
    /// Ends at the first SIGTERM or SIGINT.
    pub shutdown: Pin<Box<dyn Future<Output = ()>>>,
}

impl PodArgs {
    /// Starts logging and the probes, and connects.
    pub async fn start(&self) -> Result<Pod, StartError> {
        log_to_stderr(self.log_level);
        let shutdown = Box::pin(termination()?);
        let ready = Arc::new(AtomicBool::new(false));
        serve_probes(self.probe_port, Arc::clone(&ready)).await?;
        let client =
            kube::Client::try_default().await.map_err(|it| StartError::Client(it.into()))?;
        Ok(Pod {
            client,
            on_ready: Box::new(move || ready.store(true, Ordering::Relaxed)),
            shutdown,
        })
    }
}

/// Sends log lines of `level` and above to standard error.
pub fn log_to_stderr(level: tracing::Level) {
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .with_writer(io::stderr)
        .init();
}

/// Prints an error, and gives the exit code for it.
pub fn fail(error: impl Display) -> ExitCode {
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

fn termination() -> Result<impl Future<Output = ()>, StartError> {
    let mut terminate = signal(SignalKind::terminate()).map_err(StartError::Signals)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(StartError::Signals)?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

async fn serve_probes(port: u16, ready: Arc<AtomicBool>) -> Result<(), StartError> {
    // The first takes both families, but a kernel may have no IPv6.
    let addresses = [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
    let listener =
        TcpListener::bind(&addresses[..]).await.map_err(|cause| StartError::Probes(port, cause))?;
    let readiness = move || {
        let is_ready = ready.load(Ordering::Relaxed);
        std::future::ready(if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE })
    };
    let routes = Router::new().route("/healthz", get(async || ())).route("/readyz", get(readiness));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}
