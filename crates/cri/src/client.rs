//! The connection to the daemon, and the one function that makes a call on it.

use std::path::Path;
use std::time::Duration;

use tonic::codegen::http::uri::PathAndQuery;
use tonic::metadata::MetadataValue;
use tonic::transport::{Channel, Endpoint};

use crate::error::Error;
use crate::service::Service;

/// The timeout of calls that only read the daemon's memory.
pub(crate) const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
/// The largest answer that is accepted. The kubelet has the same limit.
const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// A connection to a container runtime.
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
    channel: Channel,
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
        let connect = async {
            let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display()))?;
            endpoint.connect_timeout(QUERY_TIMEOUT).connect().await
        };
        let channel =
            connect.await.map_err(|cause| Error::Connect(socket.to_owned(), cause.into()))?;
        Ok(Self { channel })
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
        let call = async {
            let mut request = tonic::Request::new(request);
            let namespace = MetadataValue::try_from(service.namespace())
                .map_err(|error| tonic::Status::invalid_argument(error.to_string()))?;
            request.metadata_mut().insert("containerd-namespace", namespace);
            let path = PathAndQuery::try_from(format!("/{}/{method}", service.name()))
                .map_err(|error| tonic::Status::internal(error.to_string()))?;
            let mut grpc = tonic::client::Grpc::new(self.channel.clone())
                .max_decoding_message_size(MAX_MESSAGE_BYTES);
            grpc.ready().await.map_err(|error| tonic::Status::unavailable(error.to_string()))?;
            grpc.unary(request, path, tonic_prost::ProstCodec::default()).await
        };
        match tokio::time::timeout(timeout, call).await {
            Err(_) => Err(Error::TimedOut(method, timeout)),
            Ok(Ok(response)) => Ok(response.into_inner()),
            Ok(Err(status)) => Err(Error::of_status(status)),
        }
    }
}
