//! The calls that the kubelet makes.

use std::future::{Ready, ready};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use tokio::sync::watch;
use tonic::Status;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;

use crate::{Offer, wire};

/// What is on offer. Each of its receivers is a stream that the kubelet has open.
pub(crate) type Shelf = Arc<watch::Sender<Stock>>;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Stock {
    pub(crate) offer: Offer,
    pub(crate) is_healthy: bool,
}

pub(crate) async fn answer(State(shelf): State<Shelf>, request: Request) -> Response {
    match request.uri().path().trim_start_matches("/v1beta1.DevicePlugin/") {
        "GetDevicePluginOptions" => Grpc::new(ProstCodec::default())
            .unary(Once::new(|()| Ok(())), request)
            .await
            .into_response(),
        "Allocate" => {
            let allocate = Once::new(|asked| shelf.borrow().allocate(&asked));
            Grpc::new(ProstCodec::default()).unary(allocate, request).await.into_response()
        }
        "ListAndWatch" => {
            let mut changes = shelf.subscribe();
            changes.mark_changed();
            let lists = futures::stream::unfold(changes, async |mut changes| {
                changes.changed().await.ok()?;
                let list = changes.borrow_and_update().list();
                Some((Ok(list), changes))
            });
            let watch = Once::new(|()| Ok(lists.boxed()));
            Grpc::new(ProstCodec::default()).server_streaming(watch, request).await.into_response()
        }
        other => Status::unimplemented(other).into_http(),
    }
}

impl Stock {
    fn list(&self) -> wire::ListAndWatchResponse {
        let health = if self.is_healthy { "Healthy" } else { "Unhealthy" };
        let device =
            |number: u32| wire::Device { id: number.to_string(), health: health.to_owned() };
        wire::ListAndWatchResponse { devices: (0..self.offer.count).map(device).collect() }
    }

    fn allocate(&self, asked: &wire::AllocateRequest) -> tonic::Result<wire::AllocateResponse> {
        // The kubelet may not have read the last list yet.
        if self.offer.count == 0 || !self.is_healthy {
            return Err(Status::unavailable("the resource is withdrawn, or its device is missing"));
        }
        let mount = |(container_path, host_path): (&String, &String)| wire::Mount {
            container_path: container_path.clone(),
            host_path: host_path.clone(),
            read_only: true,
        };
        let device = |path: &String| wire::DeviceSpec {
            container_path: path.clone(),
            host_path: path.clone(),
            permissions: "mrw".to_owned(),
        };
        let allocation = |_| wire::Allocation {
            envs: self.offer.env.clone(),
            mounts: self.offer.mounts.iter().map(mount).collect(),
            devices: self.offer.devices.keys().map(device).collect(),
        };
        Ok(wire::AllocateResponse { containers: asked.containers.iter().map(allocation).collect() })
    }
}

/// A handler for one call.
struct Once<F>(Option<F>);

impl<F> Once<F> {
    fn new(handle: F) -> Self {
        Self(Some(handle))
    }
}

impl<In, Out, F> tonic::codegen::Service<tonic::Request<In>> for Once<F>
where
    F: FnOnce(In) -> tonic::Result<Out>,
{
    type Response = tonic::Response<Out>;
    type Error = Status;
    type Future = Ready<tonic::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> std::task::Poll<tonic::Result<()>> {
        Ok(()).into()
    }

    fn call(&mut self, request: tonic::Request<In>) -> Self::Future {
        let handle = self.0.take().ok_or(Status::internal("called twice"));
        ready(handle.and_then(|it| it(request.into_inner())).map(tonic::Response::new))
    }
}
