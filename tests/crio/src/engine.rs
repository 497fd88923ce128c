//! The node's containerd, which runs the stand-in's containers.
//!
//! CRI-O looks a pod's handler up at each call, so a pod whose handler has gone is stuck. To
//! imitate that, containerd reaches each handler's binary through a link, which exists only while
//! the stand-in has that handler loaded.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::path::Path;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use prost::Message;
use tonic::Status;
use tonic::codegen::Service;
use tonic::transport::{Channel, Endpoint};

use crate::config::Handler;
use crate::error::Result;

const SOCKET: &str = "unix:///run/containerd/containerd.sock";
/// The folder of those links. A test that runs pods defines each handler in containerd's config
/// too, with a `BinaryName` in this folder.
const LINKS: &str = "/run/crio-handlers";

#[derive(Clone)]
pub(crate) struct Engine(Channel);

impl Engine {
    pub(crate) fn with_handlers(handlers: &BTreeMap<String, Handler>) -> Result<Self> {
        let _ = std::fs::remove_dir_all(LINKS);
        std::fs::create_dir(LINKS)?;
        for (name, handler) in handlers {
            std::os::unix::fs::symlink(&handler.path, Path::new(LINKS).join(name))?;
        }
        Ok(Self(Endpoint::from_static(SOCKET).connect_lazy()))
    }

    /// Passes a call on to containerd, and the answer back, without decoding either.
    pub(crate) async fn relay(mut self, request: Request) -> Response {
        let answer = async {
            poll_fn(|context| self.0.poll_ready(context)).await?;
            self.0.call(request.map(tonic::body::Body::new)).await
        };
        match answer.await {
            Ok(response) => response.into_response(),
            Err(cause) => unavailable(cause).into_http(),
        }
    }

    pub(crate) async fn call<In, Out>(&self, method: &str, request: In) -> tonic::Result<Out>
    where
        In: Message + 'static,
        Out: Message + Default + 'static,
    {
        let path = format!("/runtime.v1.RuntimeService/{method}").parse().map_err(unavailable)?;
        let mut client = tonic::client::Grpc::new(self.0.clone());
        client.ready().await.map_err(unavailable)?;
        let codec = tonic_prost::ProstCodec::default();
        Ok(client.unary(tonic::Request::new(request), path, codec).await?.into_inner())
    }
}

fn unavailable(cause: impl ToString) -> Status {
    Status::unavailable(cause.to_string())
}
