//! A connection to a socket, and the calls on it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tonic::codegen::http::uri::PathAndQuery;
use tonic::codegen::tokio_stream;
use tonic::metadata::MetadataValue;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use crate::error::Error;

/// The largest answer that is accepted. The kubelet has the same limit.
const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// A connection to a gRPC server.
#[derive(Debug, Clone)]
pub struct Connection {
    channel: Channel,
}

/// What to call, and how.
#[derive(Debug, Clone, Copy)]
pub struct Call<'a> {
    /// The service's full name, such as `runtime.v1.RuntimeService`.
    pub service: &'a str,
    /// The method's name.
    pub method: &'static str,
    /// The request's metadata. Each key must be a header's name, in lower case.
    pub metadata: &'a [(&'static str, &'a str)],
    /// How long to wait for the answer.
    pub timeout: Duration,
}

impl Connection {
    /// Connects to a unix socket.
    ///
    /// # Errors
    ///
    /// [`Error::Connect`] if nothing answers on the socket within `timeout`.
    ///
    /// # Cancellation
    ///
    /// Dropping the future leaves nothing behind.
    pub async fn open(socket: &Path, timeout: Duration) -> Result<Self, Error> {
        let connect = async {
            let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display()))?;
            endpoint.connect_timeout(timeout).connect().await
        };
        let channel =
            connect.await.map_err(|cause| Error::Connect(socket.to_owned(), cause.into()))?;
        Ok(Self { channel })
    }

    /// Makes one unary call.
    ///
    /// # Errors
    ///
    /// Fails if the server refuses the call, or does not answer in time.
    ///
    /// # Cancellation
    ///
    /// Dropping the future cancels the request, and the connection stays usable.
    pub async fn call<Request, Response>(
        &self,
        call: Call<'_>,
        request: Request,
    ) -> Result<Response, Error>
    where
        Request: prost::Message + 'static,
        Response: prost::Message + Default + 'static,
    {
        self.send_all(call, std::iter::once(request)).await
    }

    /// Makes one call that takes a stream of requests, and gives its first answer once the call has
    /// ended well. Each request is taken from `requests` only when the server has room for it.
    ///
    /// # Errors
    ///
    /// Fails if the server refuses any request, or does not end the call in time.
    ///
    /// # Cancellation
    ///
    /// The server may have got any number of the requests. The connection stays usable.
    pub async fn send_all<Request, Response>(
        &self,
        call: Call<'_>,
        requests: impl Iterator<Item = Request> + Send + 'static,
    ) -> Result<Response, Error>
    where
        Request: prost::Message + 'static,
        Response: prost::Message + Default + 'static,
    {
        let Call { service, method, metadata, timeout } = call;
        let exchange = async {
            let mut request = tonic::Request::new(tokio_stream::iter(requests));
            for &(key, value) in metadata {
                let value = MetadataValue::try_from(value)
                    .map_err(|error| status_of(Code::InvalidArgument, error))?;
                request.metadata_mut().insert(key, value);
            }
            let path = PathAndQuery::try_from(format!("/{service}/{method}"))
                .map_err(|error| status_of(Code::Internal, error))?;
            let mut grpc = tonic::client::Grpc::new(self.channel.clone())
                .max_decoding_message_size(MAX_MESSAGE_BYTES);
            grpc.ready().await.map_err(|error| status_of(Code::Unavailable, error))?;
            grpc.client_streaming(request, path, tonic_prost::ProstCodec::default()).await
        };
        match tokio::time::timeout(timeout, exchange).await {
            Err(_) => Err(Error::TimedOut(method, timeout)),
            Ok(Ok(response)) => Ok(response.into_inner()),
            Ok(Err(status)) => Err(Error::of_status(status)),
        }
    }
}

/// The status of a call that has failed before it was sent, with `cause` as its source.
fn status_of(code: Code, cause: impl std::error::Error + Send + Sync + 'static) -> Status {
    let mut status = Status::new(code, cause.to_string());
    status.set_source(Arc::new(cause));
    status
}
