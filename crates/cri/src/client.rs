//! The connection to the daemon, and the calls on it.

use std::path::Path;
use std::time::Duration;

use shimwright_grpc::{Call, Connection};

use crate::error::Error;
use crate::service::Service;

/// The timeout of the calls that the daemon should answer at once, such as those that only read.
pub(crate) const QUERY_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection to a node's daemon: containerd or CRI-O.
///
/// # Errors
///
/// Any call may fail with [`Error::TimedOut`], [`Error::NotServed`], [`Error::Starting`],
/// [`Error::NotFound`], [`Error::Unavailable`] or [`Error::Refused`].
///
/// # Cancellation
///
/// Dropping the future of a call cancels its request, and the connection stays usable. A call that
/// only reads leaves nothing behind. One that changes something says what may be left.
#[derive(Debug, Clone)]
pub struct Client {
    connection: Connection,
}

impl Client {
    /// Connects to a CRI socket.
    ///
    /// # Errors
    ///
    /// [`Error::Connect`] if nothing answers on the socket.
    ///
    /// # Cancellation
    ///
    /// Dropping the future leaves nothing behind.
    pub async fn connect(socket: &Path) -> Result<Self, Error> {
        let connection = Connection::open(socket, QUERY_TIMEOUT).await.map_err(Error::of_call)?;
        Ok(Self { connection })
    }

    /// Makes one unary gRPC call.
    pub(crate) async fn call<Request, Response>(
        &self,
        service: Service<'_>,
        method: &'static str,
        request: Request,
        timeout: Duration,
    ) -> Result<Response, Error>
    where
        Request: prost::Message + 'static,
        Response: prost::Message + Default + 'static,
    {
        self.send_all(service, method, std::iter::once(request), timeout).await
    }

    /// Makes one gRPC call that takes a stream of requests.
    pub(crate) async fn send_all<Request, Response>(
        &self,
        service: Service<'_>,
        method: &'static str,
        requests: impl Iterator<Item = Request> + Send + 'static,
        timeout: Duration,
    ) -> Result<Response, Error>
    where
        Request: prost::Message + 'static,
        Response: prost::Message + Default + 'static,
    {
        let metadata = [("containerd-namespace", service.namespace())];
        let call = Call { service: service.name(), method, metadata: &metadata, timeout };
        self.connection.send_all(call, requests).await.map_err(Error::of_call)
    }
}
