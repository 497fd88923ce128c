//! The calls.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tonic::Code;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::metadata::MetadataValue;
use tonic::transport::{Channel, Endpoint};

use crate::{Status, wire};

/// For calls that only read the daemon's memory.
const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
/// A sandbox may have to pull the pause image and boot a virtual machine.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const STOP_TIMEOUT: Duration = Duration::from_secs(20);
/// The kubelet's own limit.
const MAX_MESSAGE_BYTES: usize = 16 << 20;
const PROBE_LABEL: &str = "shimwright.dev/probe";

/// A connection to a container runtime.
#[derive(Debug, Clone)]
pub struct Client(Channel);

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("nothing answers on {0}")]
    Connect(PathBuf),
    #[error("the daemon is running, but its CRI plugin is not")]
    NotServed,
    #[error("the daemon is still loading its pods")]
    Starting,
    #[error("{0} got no answer in {seconds} s", seconds = .1.as_secs())]
    TimedOut(&'static str, Duration),
    #[error("{0}")]
    Refused(String),
    #[error("the daemon does not list its handlers as containerd and CRI-O 1.30 do: {0}")]
    UnknownStatus(serde_json::Error),
}

/// How cgroups are named.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CgroupDriver {
    /// By path.
    Cgroupfs,
    /// By slice and unit.
    Systemd,
}

/// The id of a pod's sandbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SandboxId(String);

impl fmt::Display for SandboxId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A running pod's sandbox.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sandbox {
    /// Its id.
    pub id: SandboxId,
    /// The pod, as `namespace/name`.
    pub pod: String,
    /// Its handler. Empty for the default one.
    pub handler: String,
}

impl Client {
    /// Connects to a CRI socket.
    pub async fn connect(socket: &Path) -> Result<Self, Error> {
        let connect = async {
            let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display()))?;
            endpoint.connect_timeout(QUERY_TIMEOUT).connect().await
        };
        connect.await.map(Self).map_err(|_| Error::Connect(socket.to_owned()))
    }

    /// What the daemon has loaded. An answer means that CRI is up.
    pub async fn status(&self) -> Result<Status, Error> {
        let request = wire::StatusRequest { verbose: true };
        let response: wire::StatusResponse = self.call("Status", request, QUERY_TIMEOUT).await?;
        let config = response.info.get("config").map_or("", String::as_str);
        match Status::of_containerd(config) {
            Ok(status) => Ok(status),
            Err(cause) if response.runtime_handlers.is_empty() => Err(Error::UnknownStatus(cause)),
            Err(_) => {
                let names = response.runtime_handlers.into_iter().map(|it| it.name);
                Ok(Status::of_names(names, self.cgroup_driver().await?))
            }
        }
    }

    /// The version of the running daemon, if that is containerd.
    pub async fn containerd_version(&self) -> Result<Option<String>, Error> {
        let response: wire::VersionResponse = self.call("Version", (), QUERY_TIMEOUT).await?;
        Ok((response.runtime_name == "containerd").then_some(response.runtime_version))
    }

    /// Has containerd make an empty snapshot with a snapshotter. CRI has no such call.
    pub async fn try_snapshotter(&self, name: &str) -> Result<(), Error> {
        let key = format!("shimwright-probe-{}", uuid::Uuid::new_v4());
        let request = wire::SnapshotRequest { snapshotter: name.to_owned(), key };
        self.call::<_, ()>("Prepare", request.clone(), QUERY_TIMEOUT).await?;
        // Nothing holds it, so the garbage collector takes it if this fails, or has already.
        let _ = self.call::<_, ()>("Remove", request, QUERY_TIMEOUT).await;
        Ok(())
    }

    async fn cgroup_driver(&self) -> Result<CgroupDriver, Error> {
        let response: wire::RuntimeConfigResponse =
            self.call("RuntimeConfig", (), QUERY_TIMEOUT).await?;
        let is_systemd = response.linux.is_some_and(|it| it.cgroup_driver == wire::DRIVER_SYSTEMD);
        Ok(if is_systemd { CgroupDriver::Systemd } else { CgroupDriver::Cgroupfs })
    }

    /// The sandboxes of running pods. Probes are left out.
    pub async fn running_sandboxes(&self) -> Result<Vec<Sandbox>, Error> {
        let running = (self.list().await?.into_iter())
            .filter(|it| it.state == wire::SANDBOX_READY && !it.labels.contains_key(PROBE_LABEL));
        let describe = |sandbox: wire::PodSandbox| {
            let metadata = sandbox.metadata.unwrap_or_default();
            let pod = format!("{}/{}", metadata.namespace, metadata.name);
            Sandbox { id: SandboxId(sandbox.id), pod, handler: sandbox.runtime_handler }
        };
        Ok(running.map(describe).collect())
    }

    /// Starts an empty sandbox under `handler`. Call [`Self::remove_probes`] whatever the result.
    ///
    /// It is on the node's network, because CNI plugins that look a pod up would not find it. A
    /// kubelet stops it within about two seconds, as it does any sandbox that it does not know.
    pub async fn run_probe(&self, handler: &str, driver: CgroupDriver) -> Result<SandboxId, Error> {
        let network = wire::NamespaceOption { network: wire::NAMESPACE_OF_NODE };
        let config = wire::PodSandboxConfig {
            metadata: Some(wire::PodSandboxMetadata {
                name: format!("shimwright-probe-{handler}"),
                uid: uuid::Uuid::new_v4().to_string(),
                namespace: "shimwright".to_owned(),
            }),
            labels: [(PROBE_LABEL.to_owned(), String::new())].into(),
            linux: Some(wire::LinuxPodSandboxConfig {
                cgroup_parent: match driver {
                    CgroupDriver::Cgroupfs => String::new(),
                    CgroupDriver::Systemd => "system.slice".to_owned(),
                },
                security_context: Some(wire::LinuxSandboxSecurityContext {
                    namespace_options: Some(network),
                }),
            }),
        };
        let request = wire::RunPodSandboxRequest {
            config: Some(config),
            runtime_handler: handler.to_owned(),
        };
        let started: wire::SandboxReference =
            self.call("RunPodSandbox", request, START_TIMEOUT).await?;
        Ok(SandboxId(started.pod_sandbox_id))
    }

    /// The sandbox's first process, while it runs.
    pub async fn sandbox_pid(&self, sandbox: &SandboxId) -> Result<Option<u64>, Error> {
        let request =
            wire::PodSandboxStatusRequest { pod_sandbox_id: sandbox.0.clone(), verbose: true };
        let response: wire::PodSandboxStatusResponse =
            self.call("PodSandboxStatus", request, QUERY_TIMEOUT).await?;
        let info = response.info.get("info").map_or("", String::as_str);
        let info: serde_json::Value = serde_json::from_str(info).map_err(Error::UnknownStatus)?;
        Ok(info["pid"].as_u64().filter(|pid| *pid > 0))
    }

    /// Stops and removes every probe, those of a process that died included.
    pub async fn remove_probes(&self) -> Result<(), Error> {
        for probe in self.list().await?.into_iter().filter(|it| it.labels.contains_key(PROBE_LABEL))
        {
            let request = wire::SandboxReference { pod_sandbox_id: probe.id };
            self.call::<_, ()>("StopPodSandbox", request.clone(), STOP_TIMEOUT).await?;
            self.call::<_, ()>("RemovePodSandbox", request, STOP_TIMEOUT).await?;
        }
        Ok(())
    }

    /// Pulls an image with no credentials, as the daemon pulls its pause image, unless it is there.
    pub async fn ensure_image(&self, reference: &str) -> Result<(), Error> {
        let request =
            wire::ImageRequest { image: Some(wire::Image { name: reference.to_owned() }) };
        let found: wire::ImageStatusResponse =
            self.call("ImageStatus", request.clone(), QUERY_TIMEOUT).await?;
        if found.image.is_some() {
            Ok(())
        } else {
            self.call("PullImage", request, START_TIMEOUT).await
        }
    }

    async fn list(&self) -> Result<Vec<wire::PodSandbox>, Error> {
        let response: wire::ListPodSandboxResponse =
            self.call("ListPodSandbox", (), QUERY_TIMEOUT).await?;
        Ok(response.items)
    }

    async fn call<Request, Response>(
        &self,
        method: &'static str,
        request: Request,
        timeout: Duration,
    ) -> Result<Response, Error>
    where
        Request: prost::Message + 'static,
        Response: prost::Message + Default + 'static,
    {
        let call = async {
            let service = match method {
                "Prepare" | "Remove" => "containerd.services.snapshots.v1.Snapshots",
                "ImageStatus" | "PullImage" => "runtime.v1.ImageService",
                _ => "runtime.v1.RuntimeService",
            };
            let mut request = tonic::Request::new(request);
            request
                .metadata_mut()
                .insert("containerd-namespace", MetadataValue::from_static("k8s.io"));
            let path = PathAndQuery::try_from(format!("/{service}/{method}"))
                .map_err(|error| tonic::Status::internal(error.to_string()))?;
            let mut grpc = tonic::client::Grpc::new(self.0.clone())
                .max_decoding_message_size(MAX_MESSAGE_BYTES);
            grpc.ready().await.map_err(|error| tonic::Status::unavailable(error.to_string()))?;
            grpc.unary(request, path, tonic_prost::ProstCodec::default()).await
        };
        match tokio::time::timeout(timeout, call).await {
            Err(_) => Err(Error::TimedOut(method, timeout)),
            Ok(Ok(response)) => Ok(response.into_inner()),
            Ok(Err(status)) if status.code() == Code::Unimplemented => Err(Error::NotServed),
            Ok(Err(status)) if status.message().contains("not initialized yet") => {
                Err(Error::Starting)
            }
            Ok(Err(status)) => Err(Error::Refused(status.message().trim().to_owned())),
        }
    }
}
