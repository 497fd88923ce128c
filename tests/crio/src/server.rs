//! The CRI calls. A sandbox "starts" if its handler's binary answers `--version`.

use std::collections::BTreeMap;
use std::future::{Ready, ready};
use std::path::PathBuf;
use std::process::Command;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use prost::Message;
use tonic::Status;

use crate::Result;

const SOCKET: &str = "/var/run/crio/crio.sock";

#[derive(Message)]
struct StatusResponse {
    #[prost(btree_map = "string, string", tag = "2")]
    info: BTreeMap<String, String>,
    #[prost(message, repeated, tag = "3")]
    runtime_handlers: Vec<Named>,
}

/// A handler or a sandbox.
#[derive(Message)]
struct Named {
    #[prost(string, tag = "1")]
    name: String,
}

#[derive(Message)]
struct RuntimeConfigResponse {
    /// Empty, since the systemd driver is zero.
    #[prost(message, optional, tag = "1")]
    linux: Option<()>,
}

#[derive(Message)]
struct RunPodSandboxRequest {
    #[prost(string, tag = "2")]
    runtime_handler: String,
}

pub(crate) async fn serve(handlers: BTreeMap<String, PathBuf>) -> Result<()> {
    std::fs::create_dir_all("/var/run/crio")?;
    let _ = std::fs::remove_file(SOCKET);
    let routes = axum::Router::new().fallback(move |request| answer(handlers.clone(), request));
    Ok(axum::serve(tokio::net::UnixListener::bind(SOCKET)?, routes).await?)
}

async fn answer(handlers: BTreeMap<String, PathBuf>, request: Request) -> Response {
    match request.uri().path().trim_start_matches("/runtime.v1.RuntimeService/") {
        "Status" => {
            let names = handlers.keys().cloned().chain([String::new()]);
            let info = [("config".to_owned(), r#"{"sandboxImage": "pause"}"#.to_owned())].into();
            let runtime_handlers = names.map(|name| Named { name }).collect();
            unary(request, |()| Ok(StatusResponse { info, runtime_handlers })).await
        }
        "RuntimeConfig" => unary(request, |()| Ok(RuntimeConfigResponse { linux: Some(()) })).await,
        "ListPodSandbox" => unary(request, |()| Ok(())).await,
        "RunPodSandbox" => unary(request, |it| run_sandbox(&handlers, it)).await,
        other => Status::unimplemented(other).into_http(),
    }
}

fn run_sandbox(
    handlers: &BTreeMap<String, PathBuf>,
    request: RunPodSandboxRequest,
) -> tonic::Result<Named> {
    let name =
        Some(request.runtime_handler).filter(|it| !it.is_empty()).unwrap_or("runc".to_owned());
    let path = handlers.get(&name).ok_or(Status::unknown("failed to find runtime handler"))?;
    let works = Command::new(path).arg("--version").status()?.success();
    if works { Ok(Named { name }) } else { Err(Status::unknown("container create failed")) }
}

struct Once<F>(Option<F>);

impl<In, Out, F: FnOnce(In) -> tonic::Result<Out>> tonic::server::UnaryService<In> for Once<F> {
    type Response = Out;
    type Future = Ready<tonic::Result<tonic::Response<Out>>>;

    fn call(&mut self, request: tonic::Request<In>) -> Self::Future {
        let handle = self.0.take().ok_or(Status::internal("called twice"));
        ready(handle.and_then(|it| it(request.into_inner())).map(tonic::Response::new))
    }
}

async fn unary<In, Out>(request: Request, handle: impl FnOnce(In) -> tonic::Result<Out>) -> Response
where
    In: Message + Default + 'static,
    Out: Message + 'static,
{
    let mut grpc = tonic::server::Grpc::new(tonic_prost::ProstCodec::default());
    grpc.unary(Once(Some(handle)), request).await.into_response()
}
