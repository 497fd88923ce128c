//! Keeps one resource registered with the kubelet, and its health current.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::net::UnixListener;
use tokio::time::sleep;

use crate::kubelet;
use crate::offer::{CurrentOffer, OfferChannel};
use crate::service::answer;

/// How often the devices and the socket are checked. A check costs one `stat` for each of them.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Serves the plugin's socket, and registers it with each kubelet that starts.
pub(crate) struct RegistrationLoop {
    folder: PathBuf,
    /// The file name of the plugin's socket in `folder`.
    endpoint: String,
    resource: String,
    offers: OfferChannel,
}

impl RegistrationLoop {
    pub(crate) fn new(folder: &Path, resource: &str, offers: OfferChannel) -> Self {
        // The name is hashed because a socket's path holds only 107 bytes.
        let endpoint = format!("shimwright-{}.sock", hex::encode(&Sha256::digest(resource)[..8]));
        Self { folder: folder.to_owned(), endpoint, resource: resource.to_owned(), offers }
    }

    pub(crate) fn socket(&self) -> PathBuf {
        self.folder.join(&self.endpoint)
    }

    /// Runs until it is dropped. A failure that repeats is logged only once.
    pub(crate) async fn run(self) {
        let resource = self.resource.as_str();
        let mut last_failure = None;
        loop {
            let failure = self.serve_one_kubelet().await.err().map(|error| error.to_string());
            if failure != last_failure
                && let Some(error) = &failure
            {
                tracing::warn!(resource, error, "cannot register with the kubelet; trying again");
            }
            last_failure = failure;
            sleep(CHECK_INTERVAL).await;
        }
    }

    /// Serves a new socket until the kubelet that it is registered with has gone.
    async fn serve_one_kubelet(&self) -> io::Result<()> {
        let socket = self.socket();
        let _ = std::fs::remove_file(&socket);
        let routes = axum::Router::new().fallback(answer).with_state(self.offers.clone());
        let server = axum::serve(UnixListener::bind(&socket)?, routes);
        tokio::select! {
            result = server.into_future() => result,
            result = self.register_and_watch(&socket) => result,
        }
    }

    async fn register_and_watch(&self, socket: &Path) -> io::Result<()> {
        let registered = kubelet::register(&self.folder, &self.endpoint, &self.resource).await;
        registered.map_err(io::Error::other)?;
        tracing::info!(resource = self.resource, "registered with the kubelet");
        loop {
            self.offers.send_if_modified(CurrentOffer::check_health);
            sleep(CHECK_INTERVAL).await;
            // A kubelet that starts deletes every plugin's socket, and one that stops closes its
            // stream.
            if !socket.exists() || self.offers.receiver_count() == 0 {
                return Ok(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::extract::Request;
    use axum::response::IntoResponse;
    use tokio::sync::mpsc;
    use tokio::time::timeout;
    use tonic::server::Grpc;
    use tonic_prost::ProstCodec;

    use super::*;
    use crate::service::Once;
    use crate::wire::RegisterRequest;

    /// A stand-in for the kubelet that accepts every registration, and passes it on to the test.
    fn start_kubelet(folder: &Path) -> mpsc::UnboundedReceiver<RegisterRequest> {
        let (sender, registrations) = mpsc::unbounded_channel();
        let register = move |request: Request| async move {
            let accept = Once::new(move |registration: RegisterRequest| {
                sender.send(registration).unwrap();
                Ok(())
            });
            Grpc::new(ProstCodec::default()).unary(accept, request).await.into_response()
        };
        let listener = UnixListener::bind(folder.join("kubelet.sock")).unwrap();
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(register)).into_future());
        registrations
    }

    async fn next(registrations: &mut mpsc::UnboundedReceiver<RegisterRequest>) -> RegisterRequest {
        timeout(CHECK_INTERVAL * 30, registrations.recv()).await.unwrap().unwrap()
    }

    #[test]
    fn each_resource_has_a_socket_of_its_own_however_long_its_name_is() {
        let socket = |last: &str| {
            let resource = format!("{}/{last}", "x".repeat(253));
            // Only the path is computed. Nothing is opened.
            let folder = Path::new("/var/lib/kubelet/device-plugins");
            RegistrationLoop::new(folder, &resource, OfferChannel::default()).socket()
        };
        assert!(socket("a").as_os_str().len() <= 107);
        assert_ne!(socket("a"), socket("b"));
    }

    #[tokio::test]
    async fn the_plugin_registers_again_only_once_its_socket_is_deleted() {
        let folder = tempfile::tempdir().unwrap();
        let mut registrations = start_kubelet(folder.path());
        let offers = OfferChannel::default();
        let _open_stream = offers.subscribe();
        tokio::spawn(RegistrationLoop::new(folder.path(), "example.com/a", offers).run());
        let first = next(&mut registrations).await;
        assert_eq!([&first.version, &first.resource_name], ["v1beta1", "example.com/a"]);
        assert!(timeout(CHECK_INTERVAL * 3, registrations.recv()).await.is_err());

        let socket = folder.path().join(first.endpoint);
        std::fs::remove_file(&socket).unwrap();
        next(&mut registrations).await;
        assert!(socket.exists());
    }

    #[tokio::test]
    async fn the_plugin_registers_again_if_no_kubelet_watches_it() {
        let folder = tempfile::tempdir().unwrap();
        let mut registrations = start_kubelet(folder.path());
        let offers = OfferChannel::default();
        tokio::spawn(RegistrationLoop::new(folder.path(), "example.com/a", offers).run());
        let first = next(&mut registrations).await;
        assert_eq!(next(&mut registrations).await.endpoint, first.endpoint);
    }
}
