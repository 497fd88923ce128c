//! The calls that the kubelet makes.

use std::future::{Ready, ready};

use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use tonic::Status;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;

use crate::offer::OfferChannel;

/// Answers one call of the `v1beta1.DevicePlugin` service.
pub(crate) async fn answer(State(offers): State<OfferChannel>, request: Request) -> Response {
    match request.uri().path().trim_start_matches("/v1beta1.DevicePlugin/") {
        "GetDevicePluginOptions" => Grpc::new(ProstCodec::default())
            .unary(Once::new(|()| Ok(())), request)
            .await
            .into_response(),
        "Allocate" => {
            let allocate = Once::new(|request| offers.borrow().allocate(&request));
            Grpc::new(ProstCodec::default()).unary(allocate, request).await.into_response()
        }
        "ListAndWatch" => {
            // The stream starts with the current list, and has another for each change.
            let mut changes = offers.subscribe();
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

/// Adapts a closure to the `Service` that tonic wants, for one call.
pub(crate) struct Once<F> {
    handler: Option<F>,
}

impl<F> Once<F> {
    pub(crate) fn new(handler: F) -> Self {
        Self { handler: Some(handler) }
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
        let handler = self.handler.take().ok_or(Status::internal("called twice"));
        ready(handler.and_then(|handler| handler(request.into_inner())).map(tonic::Response::new))
    }
}
