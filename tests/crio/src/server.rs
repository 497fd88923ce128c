//! The CRI calls. A sandbox "starts" if its handler's binary answers `--version`.

use std::collections::BTreeMap;
use std::future::{Ready, ready};
use std::path::PathBuf;
use std::process::Command;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use prost::Message;
use serde_json::json;
use tonic::Status;

use crate::Result;
use crate::sandboxes::Sandbox;
use crate::wire::{self, Named};

const SOCKET: &str = "/var/run/crio/crio.sock";

/// What it read as it started.
#[derive(Clone)]
pub(crate) struct Loaded {
    pub(crate) version: &'static str,
    pub(crate) config: toml::Table,
    pub(crate) handlers: BTreeMap<String, PathBuf>,
}

pub(crate) async fn serve(loaded: Loaded) -> Result<()> {
    std::fs::create_dir_all("/var/run/crio")?;
    let _ = std::fs::remove_file(SOCKET);
    let routes = axum::Router::new().fallback(move |request| answer(loaded.clone(), request));
    Ok(axum::serve(tokio::net::UnixListener::bind(SOCKET)?, routes).await?)
}

async fn answer(Loaded { version, config, handlers }: Loaded, request: Request) -> Response {
    match request.uri().path().trim_start_matches("/runtime.v1.RuntimeService/") {
        "/config" => config.to_string().into_response(),
        "Version" => {
            let (runtime_name, runtime_version) = ("cri-o".to_owned(), version.to_owned());
            unary(request, |()| Ok(wire::VersionResponse { runtime_name, runtime_version })).await
        }
        "Status" => {
            let names = handlers.keys().cloned().chain([String::new()]);
            let info = [("config".to_owned(), r#"{"sandboxImage": "pause"}"#.to_owned())].into();
            let runtime_handlers = names.map(|name| Named { name }).collect();
            unary(request, |()| Ok(wire::StatusResponse { info, runtime_handlers })).await
        }
        "RuntimeConfig" => {
            let manager =
                config.get("crio").and_then(|crio| crio.get("runtime")?.get("cgroup_manager"));
            let linux =
                Some(wire::LinuxRuntimeConfig { is_cgroupfs: manager == Some(&"cgroupfs".into()) });
            unary(request, |()| Ok(wire::RuntimeConfigResponse { linux })).await
        }
        "ListPodSandbox" => unary(request, |()| Ok(list_sandboxes())).await,
        "PodSandboxStatus" => unary(request, sandbox_status).await,
        "RunPodSandbox" => unary(request, |wanted| run_sandbox(&handlers, wanted)).await,
        "StopPodSandbox" => unary(request, stop_sandbox).await,
        "RemovePodSandbox" => {
            unary(request, |id: Named| Sandbox::remove(&id.name).map_err(unknown)).await
        }
        other => Status::unimplemented(other).into_http(),
    }
}

fn unknown(error: impl ToString) -> Status {
    Status::unknown(error.to_string())
}

fn find(id: &str) -> tonic::Result<Sandbox> {
    Sandbox::load(id).ok_or(Status::not_found("could not find pod"))
}

fn list_sandboxes() -> wire::ListPodSandboxResponse {
    let describe = |(id, sandbox): (String, Sandbox)| {
        let Sandbox { namespace, name, uid, labels, stopped, .. } = sandbox;
        let metadata = Some(wire::Metadata { name, uid, namespace });
        wire::PodSandbox { id, metadata, state: stopped.into(), labels }
    };
    wire::ListPodSandboxResponse { items: Sandbox::all().into_iter().map(describe).collect() }
}

fn sandbox_status(
    request: wire::PodSandboxStatusRequest,
) -> tonic::Result<wire::PodSandboxStatusResponse> {
    let handler = find(&request.id)?.handler.ok_or(unknown("creating sandbox info"))?;
    let spec = json!({"annotations": {"io.kubernetes.cri-o.RuntimeHandler": handler}});
    let info = ("info".to_owned(), json!({"runtimeSpec": spec}).to_string());
    Ok(wire::PodSandboxStatusResponse {
        info: request.verbose.then_some(info).into_iter().collect(),
    })
}

fn run_sandbox(
    handlers: &BTreeMap<String, PathBuf>,
    request: wire::RunPodSandboxRequest,
) -> tonic::Result<Named> {
    let asked = request.runtime_handler;
    let path = handlers.get(if asked.is_empty() { "runc" } else { &asked });
    let path = path.ok_or(unknown("failed to find runtime handler"))?;
    if !Command::new(path).arg("--version").status()?.success() {
        return Err(unknown("container create failed"));
    }
    let wire::PodSandboxConfig { metadata, labels } = request.config.unwrap_or_default();
    let wire::Metadata { name, uid, namespace } = metadata.unwrap_or_default();
    let id = format!("sandbox-{uid}");
    let sandbox = Sandbox { namespace, name, uid, labels, handler: Some(asked), stopped: false };
    sandbox.save(&id).map(|()| Named { name: id }).map_err(unknown)
}

fn stop_sandbox(id: Named) -> tonic::Result<()> {
    Sandbox { stopped: true, ..find(&id.name)? }.save(&id.name).map_err(unknown)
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
