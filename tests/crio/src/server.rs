//! The calls that CRI-O answers differently from containerd. All other calls are passed on to
//! containerd.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use prost::Message;
use serde_json::{Value, json};
use tonic::Status;

use crate::config::Handler;
use crate::conmon::Conmon;
use crate::engine::Engine;
use crate::error::Result;
use crate::sandboxes::Planted;
use crate::wire::{self, Named};

const SOCKET: &str = "/var/run/crio/crio.sock";

pub(crate) struct Server {
    pub(crate) version: &'static str,
    /// The config as the server read it when it started.
    pub(crate) config: toml::Table,
    pub(crate) handlers: BTreeMap<String, Handler>,
    pub(crate) engine: Engine,
}

impl Server {
    pub(crate) async fn serve(self) -> Result<()> {
        std::fs::create_dir_all("/var/run/crio")?;
        let _ = std::fs::remove_file(SOCKET);
        let server = Arc::new(self);
        let routes = axum::Router::new()
            .fallback(move |request| async move { server.answer(request).await });
        Ok(axum::serve(tokio::net::UnixListener::bind(SOCKET)?, routes).await?)
    }

    async fn answer(&self, request: Request) -> Response {
        match request.uri().path().trim_start_matches("/runtime.v1.RuntimeService/") {
            "/config" => self.config.to_string().into_response(),
            "Version" => unary(request, |()| async { Ok(self.identity()) }).await,
            "Status" => unary(request, |()| async { Ok(self.status()) }).await,
            "RuntimeConfig" => unary(request, |()| async { Ok(self.runtime_config()) }).await,
            "ListPodSandbox" => unary(request, |filter| self.list_sandboxes(filter)).await,
            "PodSandboxStatus" => unary(request, |asked| self.sandbox_status(asked)).await,
            "RemovePodSandbox" => unary(request, |id| self.remove_sandbox(id)).await,
            "StartContainer" => unary(request, |id| self.start_container(id)).await,
            // The rest of CRI is passed on. containerd's own API is not, since CRI-O lacks it.
            other if !other.starts_with('/') || other.starts_with("/runtime.v1.") => {
                self.engine.clone().relay(request).await
            }
            _ => StatusCode::NOT_FOUND.into_response(),
        }
    }

    fn setting(&self, key: &str) -> Option<&str> {
        self.config.get("crio")?.get("runtime")?.get(key)?.as_str()
    }

    fn identity(&self) -> wire::VersionResponse {
        wire::VersionResponse {
            version: "0.1.0".to_owned(),
            runtime_name: "cri-o".to_owned(),
            runtime_version: self.version.to_owned(),
            runtime_api_version: "v1".to_owned(),
        }
    }

    fn status(&self) -> wire::StatusResponse {
        let met = |kind: &str| wire::Condition { kind: kind.to_owned(), is_met: true };
        let conditions = vec![met("RuntimeReady"), met("NetworkReady")];
        // The default handler is listed once more, with no name.
        let names = self.handlers.keys().cloned().chain([String::new()]);
        wire::StatusResponse {
            status: Some(wire::RuntimeStatus { conditions }),
            info: [("config".to_owned(), json!({"sandboxImage": "pause"}).to_string())].into(),
            runtime_handlers: names.map(|name| Named { name }).collect(),
        }
    }

    fn runtime_config(&self) -> wire::RuntimeConfigResponse {
        let is_cgroupfs = self.setting("cgroup_manager") == Some("cgroupfs");
        wire::RuntimeConfigResponse { linux: Some(wire::LinuxRuntimeConfig { is_cgroupfs }) }
    }

    async fn list_sandboxes(
        &self,
        request: wire::ListPodSandboxRequest,
    ) -> tonic::Result<wire::ListPodSandboxResponse> {
        let mut list: wire::ListPodSandboxResponse =
            self.engine.call("ListPodSandbox", request).await?;
        list.items.extend(Planted::list());
        Ok(list)
    }

    /// As in CRI-O, only the verbose status names the handler, in an annotation.
    async fn sandbox_status(
        &self,
        request: wire::StatusRequest,
    ) -> tonic::Result<wire::PodSandboxStatusResponse> {
        let (status, handler) = self.sandbox_and_handler(&request.id).await?;
        let spec = json!({"annotations": {"io.kubernetes.cri-o.RuntimeHandler": handler}});
        let mut info = BTreeMap::new();
        if request.verbose {
            info.insert("info".to_owned(), json!({"runtimeSpec": spec}).to_string());
        }
        Ok(wire::PodSandboxStatusResponse { status: Some(status), info })
    }

    async fn sandbox_and_handler(
        &self,
        id: &str,
    ) -> tonic::Result<(wire::PodSandboxStatus, String)> {
        if let Some(planted) = Planted::load(id) {
            let handler = planted.handler.ok_or(unknown("creating sandbox info"))?;
            return Ok((wire::PodSandboxStatus::default(), handler));
        }
        let request = wire::StatusRequest { id: id.to_owned(), verbose: false };
        let response: wire::PodSandboxStatusResponse =
            self.engine.call("PodSandboxStatus", request).await?;
        let mut status = response.status.unwrap_or_default();
        let handler = std::mem::take(&mut status.runtime_handler);
        Ok((status, handler))
    }

    /// Finds a sandbox's handler among the loaded handlers, as CRI-O does at each call.
    async fn loaded_handler_of(&self, sandbox: &str) -> tonic::Result<&Handler> {
        let (_, asked) = self.sandbox_and_handler(sandbox).await?;
        let name = if asked.is_empty() { self.setting("default_runtime") } else { Some(&*asked) };
        let handler = name.and_then(|name| self.handlers.get(name));
        handler.ok_or(unknown(format!("failed to find runtime handler {asked}")))
    }

    async fn remove_sandbox(&self, sandbox: Named) -> tonic::Result<()> {
        self.loaded_handler_of(&sandbox.name).await?;
        if let Some(planted) = Planted::load(&sandbox.name) {
            return Ok(planted.remove(&sandbox.name)?);
        }
        self.engine.call("RemovePodSandbox", sandbox).await
    }

    async fn start_container(&self, container: Named) -> tonic::Result<()> {
        let id = container.name.clone();
        let (labels, info) = self.labels_and_info(&id).await?;
        let sandbox = info["sandboxID"].as_str().unwrap_or_default();
        let handler = self.loaded_handler_of(sandbox).await?;
        let program = handler.conmon.as_ref().ok_or(unknown("the stand-in runs no shim"))?;
        let conmon = Conmon::start(program, &handler.path, &id, &labels).await?;
        self.engine.call::<_, ()>("StartContainer", container).await?;
        // A container that has already ended has no pid.
        let (_, info) = self.labels_and_info(&id).await?;
        if let Some(pid) = info["pid"].as_u64().filter(|pid| *pid > 0) {
            conmon.follow(pid).await?;
        }
        Ok(())
    }

    async fn labels_and_info(
        &self,
        container: &str,
    ) -> tonic::Result<(BTreeMap<String, String>, Value)> {
        let request = wire::StatusRequest { id: container.to_owned(), verbose: true };
        let response: wire::ContainerStatusResponse =
            self.engine.call("ContainerStatus", request).await?;
        let info = response.info.get("info").map_or("", String::as_str);
        let info = serde_json::from_str(info).map_err(unknown)?;
        Ok((response.status.unwrap_or_default().labels, info))
    }
}

fn unknown(error: impl ToString) -> Status {
    Status::unknown(error.to_string())
}

type Answer<'a, Out> = Pin<Box<dyn Future<Output = tonic::Result<Out>> + Send + 'a>>;

struct Once<'a, In, Out>(Option<Box<dyn FnOnce(In) -> Answer<'a, Out> + Send + 'a>>);

impl<'a, In: Send + 'a, Out: 'a> tonic::server::UnaryService<In> for Once<'a, In, Out> {
    type Response = Out;
    type Future = Answer<'a, tonic::Response<Out>>;

    fn call(&mut self, request: tonic::Request<In>) -> Self::Future {
        let handle = self.0.take().ok_or(Status::internal("called twice"));
        Box::pin(async { handle?(request.into_inner()).await.map(tonic::Response::new) })
    }
}

fn unary<'a, In, Out, Pending>(
    request: Request,
    handle: impl FnOnce(In) -> Pending + Send + 'a,
) -> Pin<Box<dyn Future<Output = Response> + Send + 'a>>
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    Pending: Future<Output = tonic::Result<Out>> + Send + 'a,
{
    let service: Once<'a, In, Out> = Once(Some(Box::new(|asked| Box::pin(handle(asked)))));
    Box::pin(async {
        let mut grpc = tonic::server::Grpc::new(tonic_prost::ProstCodec::default());
        grpc.unary(service, request).await.into_response()
    })
}
