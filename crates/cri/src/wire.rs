//! The messages of CRI's `runtime.v1` and of containerd's own API, with only the fields that we
//! use. Protobuf skips the rest.

use std::collections::BTreeMap;

use prost::Message;

pub(crate) const SANDBOX_READY: i32 = 0;
pub(crate) const DRIVER_SYSTEMD: i32 = 0;
pub(crate) const CONTAINER_RUNNING: i32 = 1;
pub(crate) const CONTAINER_EXITED: i32 = 2;
pub(crate) const TASK_UNKNOWN: i32 = 0;
pub(crate) const TASK_STOPPED: i32 = 3;
pub(crate) const BLOB_WRITE: i32 = 1;
pub(crate) const BLOB_COMMIT: i32 = 2;

#[derive(Clone, Message)]
pub(crate) struct StatusRequest {
    #[prost(bool, tag = "1")]
    pub(crate) verbose: bool,
}

#[derive(Clone, Message)]
pub(crate) struct StatusResponse {
    #[prost(btree_map = "string, string", tag = "2")]
    pub(crate) info: BTreeMap<String, String>,
    #[prost(message, repeated, tag = "3")]
    pub(crate) runtime_handlers: Vec<RuntimeHandler>,
}

#[derive(Clone, Message)]
pub(crate) struct RuntimeHandler {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
}

#[derive(Clone, Message)]
pub(crate) struct RuntimeConfigResponse {
    #[prost(message, optional, tag = "1")]
    pub(crate) linux: Option<LinuxRuntimeConfiguration>,
}

#[derive(Clone, Message)]
pub(crate) struct LinuxRuntimeConfiguration {
    #[prost(int32, tag = "1")]
    pub(crate) cgroup_driver: i32,
}

#[derive(Clone, Message)]
pub(crate) struct PodSandboxStatusResponse {
    #[prost(btree_map = "string, string", tag = "2")]
    pub(crate) info: BTreeMap<String, String>,
}

#[derive(Clone, Message)]
pub(crate) struct PodSandboxMetadata {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(string, tag = "2")]
    pub(crate) uid: String,
    #[prost(string, tag = "3")]
    pub(crate) namespace: String,
}

#[derive(Clone, Message)]
pub(crate) struct ListContainersRequest {
    #[prost(message, optional, tag = "1")]
    pub(crate) filter: Option<ContainerFilter>,
}

#[derive(Clone, Message)]
pub(crate) struct ContainerFilter {
    #[prost(btree_map = "string, string", tag = "4")]
    pub(crate) label_selector: BTreeMap<String, String>,
}

#[derive(Clone, Message)]
pub(crate) struct ListContainersResponse {
    #[prost(message, repeated, tag = "1")]
    pub(crate) containers: Vec<Container>,
}

#[derive(Clone, Message)]
pub(crate) struct Container {
    #[prost(string, tag = "1")]
    pub(crate) id: String,
    #[prost(string, tag = "2")]
    pub(crate) pod_sandbox_id: String,
    #[prost(string, tag = "5")]
    pub(crate) image_ref: String,
    #[prost(int64, tag = "7")]
    pub(crate) created_at: i64,
    #[prost(btree_map = "string, string", tag = "8")]
    pub(crate) labels: BTreeMap<String, String>,
}

#[derive(Clone, Message)]
pub(crate) struct ContainerStatusRequest {
    #[prost(string, tag = "1")]
    pub(crate) container_id: String,
    #[prost(bool, tag = "2")]
    pub(crate) verbose: bool,
}

#[derive(Clone, Message)]
pub(crate) struct ContainerStatusResponse {
    #[prost(message, optional, tag = "1")]
    pub(crate) status: Option<ContainerStatus>,
    #[prost(btree_map = "string, string", tag = "2")]
    pub(crate) info: BTreeMap<String, String>,
}

#[derive(Clone, Message)]
pub(crate) struct ContainerStatus {
    #[prost(int32, tag = "3")]
    pub(crate) state: i32,
    #[prost(int32, tag = "7")]
    pub(crate) exit_code: i32,
    #[prost(string, tag = "10")]
    pub(crate) reason: String,
    #[prost(string, tag = "11")]
    pub(crate) message: String,
    #[prost(string, tag = "15")]
    pub(crate) log_path: String,
}

#[derive(Clone, Message)]
pub(crate) struct ExecSyncRequest {
    #[prost(string, tag = "1")]
    pub(crate) container_id: String,
    #[prost(string, repeated, tag = "2")]
    pub(crate) cmd: Vec<String>,
    #[prost(int64, tag = "3")]
    pub(crate) timeout: i64,
}

#[derive(Clone, Message)]
pub(crate) struct ExecSyncResponse {
    #[prost(bytes = "vec", tag = "1")]
    pub(crate) stdout: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub(crate) stderr: Vec<u8>,
    #[prost(int32, tag = "3")]
    pub(crate) exit_code: i32,
}

/// The request of `StopPodSandbox` and `RemovePodSandbox`.
#[derive(Clone, Message)]
pub(crate) struct SandboxReference {
    #[prost(string, tag = "1")]
    pub(crate) pod_sandbox_id: String,
}

#[derive(Clone, Message)]
pub(crate) struct PodSandboxStatusRequest {
    #[prost(string, tag = "1")]
    pub(crate) pod_sandbox_id: String,
    #[prost(bool, tag = "2")]
    pub(crate) verbose: bool,
}

#[derive(Clone, Message)]
pub(crate) struct ListPodSandboxResponse {
    #[prost(message, repeated, tag = "1")]
    pub(crate) items: Vec<PodSandbox>,
}

#[derive(Clone, Message)]
pub(crate) struct PodSandbox {
    #[prost(string, tag = "1")]
    pub(crate) id: String,
    #[prost(message, optional, tag = "2")]
    pub(crate) metadata: Option<PodSandboxMetadata>,
    #[prost(int32, tag = "3")]
    pub(crate) state: i32,
    #[prost(btree_map = "string, string", tag = "5")]
    pub(crate) labels: BTreeMap<String, String>,
    #[prost(string, tag = "7")]
    pub(crate) runtime_handler: String,
}

/// The request of `ImageStatus`, `PullImage` and `RemoveImage`.
#[derive(Clone, Message)]
pub(crate) struct ImageRequest {
    #[prost(message, optional, tag = "1")]
    pub(crate) image: Option<Image>,
}

#[derive(Clone, Message)]
pub(crate) struct PullImageRequest {
    #[prost(message, optional, tag = "1")]
    pub(crate) image: Option<Image>,
    #[prost(message, optional, tag = "3")]
    pub(crate) sandbox_config: Option<PodSandboxConfig>,
}

#[derive(Clone, Message)]
pub(crate) struct PodSandboxConfig {
    #[prost(btree_map = "string, string", tag = "7")]
    pub(crate) annotations: BTreeMap<String, String>,
}

/// An `ImageSpec`, which starts with a reference, or an `Image`, which starts with an id.
#[derive(Clone, Message)]
pub(crate) struct Image {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
}

#[derive(Clone, Message)]
pub(crate) struct ImageStatusResponse {
    #[prost(message, optional, tag = "1")]
    pub(crate) image: Option<Image>,
}

#[derive(Clone, Message)]
pub(crate) struct VersionResponse {
    #[prost(string, tag = "2")]
    pub(crate) runtime_name: String,
    #[prost(string, tag = "3")]
    pub(crate) runtime_version: String,
}

/// The response of `Get` in `containerd.services.containers.v1`.
#[derive(Clone, Message)]
pub(crate) struct StoredContainerResponse {
    #[prost(message, optional, tag = "1")]
    pub(crate) container: Option<StoredContainer>,
}

#[derive(Clone, Message)]
pub(crate) struct StoredContainer {
    #[prost(string, tag = "6")]
    pub(crate) snapshotter: String,
}

/// The response of `List` in `containerd.services.images.v1`.
#[derive(Clone, Message)]
pub(crate) struct ListImageRecordsResponse {
    #[prost(message, repeated, tag = "1")]
    pub(crate) images: Vec<ImageRecord>,
}

#[derive(Clone, Message)]
pub(crate) struct ImageRecord {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(message, optional, tag = "3")]
    pub(crate) target: Option<Descriptor>,
}

#[derive(Clone, Message)]
pub(crate) struct Descriptor {
    #[prost(string, tag = "2")]
    pub(crate) digest: String,
}

/// The request of `Info` and `Read` in `containerd.services.content.v1`.
#[derive(Clone, Message)]
pub(crate) struct BlobRequest {
    #[prost(string, tag = "1")]
    pub(crate) digest: String,
}

#[derive(Clone, Message)]
pub(crate) struct BlobInfoResponse {
    #[prost(message, optional, tag = "1")]
    pub(crate) info: Option<BlobInfo>,
}

#[derive(Clone, Message)]
pub(crate) struct BlobInfo {
    #[prost(string, tag = "1")]
    pub(crate) digest: String,
    #[prost(btree_map = "string, string", tag = "5")]
    pub(crate) labels: BTreeMap<String, String>,
}

#[derive(Clone, Message)]
pub(crate) struct ReadBlobResponse {
    #[prost(bytes = "vec", tag = "2")]
    pub(crate) data: Vec<u8>,
}

#[derive(Clone, Message)]
pub(crate) struct UpdateBlobRequest {
    #[prost(message, optional, tag = "1")]
    pub(crate) info: Option<BlobInfo>,
    #[prost(message, optional, tag = "2")]
    pub(crate) update_mask: Option<FieldMask>,
}

#[derive(Clone, Message)]
pub(crate) struct FieldMask {
    #[prost(string, repeated, tag = "1")]
    pub(crate) paths: Vec<String>,
}

#[derive(Clone, Message)]
pub(crate) struct WriteBlobRequest {
    #[prost(int32, tag = "1")]
    pub(crate) action: i32,
    #[prost(string, tag = "2")]
    pub(crate) reference: String,
    #[prost(uint64, tag = "3")]
    pub(crate) total: u64,
    #[prost(string, tag = "4")]
    pub(crate) expected: String,
    #[prost(uint64, tag = "5")]
    pub(crate) offset: u64,
    #[prost(bytes = "vec", tag = "6")]
    pub(crate) data: Vec<u8>,
}

/// The request of `Prepare` and `Remove` in `containerd.services.snapshots.v1`.
#[derive(Clone, Message)]
pub(crate) struct SnapshotRequest {
    #[prost(string, tag = "1")]
    pub(crate) snapshotter: String,
    #[prost(string, tag = "2")]
    pub(crate) key: String,
}

#[derive(Clone, Message)]
pub(crate) struct ImageFsInfoResponse {
    #[prost(message, repeated, tag = "1")]
    pub(crate) image_filesystems: Vec<FilesystemUsage>,
}

#[derive(Clone, Message)]
pub(crate) struct FilesystemUsage {
    #[prost(message, optional, tag = "2")]
    pub(crate) fs_id: Option<FilesystemIdentifier>,
}

#[derive(Clone, Message)]
pub(crate) struct FilesystemIdentifier {
    #[prost(string, tag = "1")]
    pub(crate) mountpoint: String,
}

/// The request of `Get`, `ListPids` and `Delete` in `containerd.services.tasks.v1`.
#[derive(Clone, Message)]
pub(crate) struct TaskRequest {
    #[prost(string, tag = "1")]
    pub(crate) container_id: String,
}

#[derive(Clone, Message)]
pub(crate) struct GetTaskResponse {
    #[prost(message, optional, tag = "1")]
    pub(crate) process: Option<TaskProcess>,
}

#[derive(Clone, Message)]
pub(crate) struct TaskProcess {
    #[prost(int32, tag = "4")]
    pub(crate) status: i32,
}

#[derive(Clone, Message)]
pub(crate) struct ListPidsResponse {
    #[prost(message, repeated, tag = "1")]
    pub(crate) processes: Vec<()>,
}
