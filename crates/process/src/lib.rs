//! What both of Shimwright's long-running binaries need: logging, signals, health endpoints, a
//! client, and a way to give memory back.
//!
//! This crate installs process-wide state, so it is for binaries and not for embedding.

pub mod memory;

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
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// The flags of a binary that runs in a pod.
#[derive(Debug, clap::Args)]
pub struct PodArgs {
    /// The port of /healthz, /readyz and the operator's /metrics
    #[arg(long, default_value_t = 8081)]
    probe_port: u16,
    /// error, warn, info, debug or trace
    #[arg(long, default_value = "info")]
    log_level: Level,
    /// How log lines are written
    #[arg(long, default_value = "text")]
    log_format: LogFormat,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// The state that a process shows on its health endpoints. Its `Display` is the OpenMetrics text of
/// /metrics.
pub trait Monitor: Display + Send + Sync {
    /// Whether /readyz may succeed.
    fn is_ready(&self) -> bool;
    /// Whether /healthz succeeds.
    fn is_healthy(&self) -> bool;
}

/// Why a binary cannot start.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum StartError {
    #[error("cannot listen for signals: {0}")]
    Signals(#[source] io::Error),
    #[error("cannot serve probes on port {0}: {1}; choose another --probe-port")]
    Probes(u16, #[source] io::Error),
    #[error("cannot find a cluster: {0}; run in a pod, or set KUBECONFIG")]
    Client(#[source] Box<kube::Error>),
}

/// A started process.
pub struct Pod {
    /// A client for the cluster that the process runs in.
    pub client: kube::Client,
    /// Makes /readyz succeed.
    pub on_ready: Box<dyn FnOnce()>,
    /// A future that ends at the first SIGTERM or SIGINT.
    pub shutdown: Pin<Box<dyn Future<Output = ()>>>,
}

impl PodArgs {
    /// Starts logging and the health endpoints' server, and makes a client for the cluster. Call it
    /// once in a process.
    ///
    /// # Errors
    ///
    /// Fails if the signal handlers cannot be installed, the health endpoints' port cannot be
    /// bound, or no cluster is configured.
    ///
    /// # Cancellation
    ///
    /// Cancelling undoes nothing: the logger, the signal handlers and the server stay.
    pub async fn start(&self, monitor: Option<Arc<dyn Monitor>>) -> Result<Pod, StartError> {
        match self.log_format {
            LogFormat::Text => log_to_stderr(self.log_level),
            LogFormat::Json => tracing_subscriber::fmt()
                .json()
                .flatten_event(true)
                .with_max_level(self.log_level)
                .with_writer(io::stderr)
                .finish()
                .with(log_filter(self.log_level))
                .init(),
        }
        let shutdown = Box::pin(termination()?);
        let ready = Arc::new(AtomicBool::new(false));
        serve_probes(self.probe_port, Arc::clone(&ready), monitor).await?;
        let client = connect().await.map_err(|error| StartError::Client(error.into()))?;
        Ok(Pod {
            client,
            on_ready: Box::new(move || ready.store(true, Ordering::Relaxed)),
            shutdown,
        })
    }
}

async fn connect() -> kube::Result<kube::Client> {
    let mut config = kube::Config::infer().await.map_err(kube::Error::InferConfig)?;
    // Every caller retries by itself, and the client's hidden retries could outlast the operator's
    // Lease.
    config.default_retry = false;
    config.try_into()
}

/// Sends log lines of `level` and above to standard error.
pub fn log_to_stderr(level: Level) {
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .with_writer(io::stderr)
        .finish()
        .with(log_filter(level))
        .init();
}

/// Keeps the libraries' debug lines for the level `trace`. They tell of each HTTP/2 frame, and would
/// bury our own.
fn log_filter(level: Level) -> Targets {
    let of_libraries = if level == Level::DEBUG { Level::INFO } else { level };
    Targets::new().with_default(of_libraries).with_target("shimwright", level)
}

/// Prints an error, and gives the exit code for it.
pub fn fail(error: impl Display) -> ExitCode {
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

/// Returns a future that ends at the first SIGTERM or SIGINT.
///
/// # Errors
///
/// Fails if the signal handlers cannot be installed.
pub fn termination() -> Result<impl Future<Output = ()>, StartError> {
    let mut terminate = signal(SignalKind::terminate()).map_err(StartError::Signals)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(StartError::Signals)?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

async fn serve_probes(
    port: u16,
    ready: Arc<AtomicBool>,
    monitor: Option<Arc<dyn Monitor>>,
) -> Result<(), StartError> {
    // The IPv6 address serves both families. The IPv4 one is for a kernel that has no IPv6.
    let addresses = [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
    let listener =
        TcpListener::bind(&addresses[..]).await.map_err(|cause| StartError::Probes(port, cause))?;
    let answer = |is_ok: bool| {
        std::future::ready(if is_ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE })
    };
    let readiness = {
        let monitor = monitor.clone();
        move || {
            answer(
                ready.load(Ordering::Relaxed) && monitor.as_deref().is_none_or(Monitor::is_ready),
            )
        }
    };
    let health = {
        let monitor = monitor.clone();
        move || answer(monitor.as_deref().is_none_or(Monitor::is_healthy))
    };
    let mut routes = Router::new().route("/healthz", get(health)).route("/readyz", get(readiness));
    if let Some(metrics) = monitor {
        let headers =
            [("content-type", "application/openmetrics-text; version=1.0.0; charset=utf-8")];
        routes = routes
            .route("/metrics", get(move || std::future::ready((headers, metrics.to_string()))));
    }
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_trace_shows_the_libraries_debug_lines() {
        let shows =
            |level: Level, target: &str| log_filter(level).would_enable(target, &Level::DEBUG);
        assert!(shows(Level::DEBUG, "shimwright_host::transaction"));
        assert!(!shows(Level::DEBUG, "h2::codec"));
        assert!(shows(Level::TRACE, "h2::codec"));
    }
}
