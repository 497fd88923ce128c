//! Runs containers through containerd's own API, where neither CRI nor the kubelet sees them.

use std::time::Duration;

use prost::Message;
use serde_json::Value;

use super::containerd::TaskId;
use crate::client::{Client, QUERY_TIMEOUT};
use crate::error::Error;
use crate::service::Service;
use crate::status::LoadedHandler;

/// The timeout of a call that runs or stops a process. It is long because a sandboxed container may
/// have a kernel to boot, on a node that is busy.
const RUN_TIMEOUT: Duration = Duration::from_secs(60);
const OCI_TYPES: &str = "types.containerd.io/opencontainers/runtime-spec/1";
const SIGKILL: u32 = 9;

impl LoadedHandler {
    /// The options as containerd's CRI plugin hands them to the shim.
    fn shim_options(&self) -> Option<Any> {
        if self.options.as_object().is_none_or(serde_json::Map::is_empty) {
            return None;
        }
        let text = |name| self.option(name).and_then(Value::as_str).unwrap_or_default().to_owned();
        let flag = |name| self.option(name).and_then(Value::as_bool).unwrap_or_default();
        if !self.has_runc_type() {
            let options =
                GenericOptions { type_url: text("TypeUrl"), config_path: text("ConfigPath") };
            return Some(Any::of("runtimeoptions.v1.Options", &options));
        }
        let options = RuncOptions {
            no_pivot_root: flag("NoPivotRoot"),
            no_new_keyring: flag("NoNewKeyring"),
            shim_cgroup: text("ShimCgroup"),
            binary_name: text("BinaryName"),
            root: text("Root"),
            systemd_cgroup: flag("SystemdCgroup"),
        };
        Some(Any::of("containerd.runc.v1.Options", &options))
    }
}

impl Client {
    /// Creates a container from an OCI runtime spec, and starts it under a handler's shim and
    /// options. Returns the ID of its first process. Whatever the result, the caller must delete
    /// the task and the container.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may.
    ///
    /// # Cancellation
    ///
    /// The container and its task may exist, and the caller must delete them.
    pub async fn run_container(
        &self,
        task: &TaskId,
        handler: &LoadedHandler,
        spec: &Value,
    ) -> Result<u32, Error> {
        let TaskId { namespace, container: id } = task;
        let runtime =
            Runtime { name: handler.runtime_type.clone(), options: handler.shim_options() };
        let container = Container {
            id: id.clone(),
            runtime: Some(runtime),
            spec: Some(Any::oci("Spec", spec)),
        };
        let containers = Service::Containers { namespace };
        let request = Containers { containers: vec![container] };
        self.call::<_, ()>(containers, "Create", request, QUERY_TIMEOUT).await?;

        let tasks = Service::Tasks { namespace };
        let runtime_path = handler.runtime_path.clone();
        let request = CreateTaskRequest { container_id: id.clone(), runtime_path };
        self.call::<_, ()>(tasks, "Create", request, RUN_TIMEOUT).await?;
        let request = ProcessRequest { container_id: id.clone(), exec_id: String::new() };
        Ok(self.call::<_, Number>(tasks, "Start", request, RUN_TIMEOUT).await?.value)
    }

    /// Runs the `process` of an OCI runtime spec in a task's container, and returns its exit code.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may, but a nonzero exit code is no error.
    ///
    /// # Cancellation
    ///
    /// The process may run on until its task is killed.
    pub async fn exec(&self, task: &TaskId, process: &Value) -> Result<u32, Error> {
        let tasks = Service::Tasks { namespace: &task.namespace };
        let container_id = task.container.clone();
        let exec_id = uuid::Uuid::new_v4().to_string();
        let named = ProcessRequest { container_id: container_id.clone(), exec_id: exec_id.clone() };
        let request =
            ExecRequest { container_id, spec: Some(Any::oci("Process", process)), exec_id };
        self.call::<_, ()>(tasks, "Exec", request, RUN_TIMEOUT).await?;
        self.call::<_, ()>(tasks, "Start", named.clone(), RUN_TIMEOUT).await?;
        let exit_code: Number = self.call(tasks, "Wait", named.clone(), RUN_TIMEOUT).await?;
        self.call::<_, ()>(tasks, "DeleteProcess", named, RUN_TIMEOUT).await?;
        Ok(exit_code.value)
    }

    /// Kills a task, and waits until its first process has ended.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may.
    ///
    /// # Cancellation
    ///
    /// The signal may or may not have been sent.
    pub async fn kill_task(&self, task: &TaskId) -> Result<(), Error> {
        let tasks = Service::Tasks { namespace: &task.namespace };
        let id = &task.container;
        let request = KillRequest { container_id: id.clone(), signal: SIGKILL };
        self.call::<_, ()>(tasks, "Kill", request, RUN_TIMEOUT).await?;
        let request = ProcessRequest { container_id: id.clone(), exec_id: String::new() };
        self.call(tasks, "Wait", request, RUN_TIMEOUT).await
    }

    /// The containers in one of containerd's namespaces, whether they have a task or not.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may.
    pub async fn containers(&self, namespace: &str) -> Result<Vec<TaskId>, Error> {
        let containers = Service::Containers { namespace };
        let listed: Containers = self.call(containers, "List", (), QUERY_TIMEOUT).await?;
        let name =
            |found: Container| TaskId { namespace: namespace.to_owned(), container: found.id };
        Ok(listed.containers.into_iter().map(name).collect())
    }

    /// Deletes a container from containerd's metadata store. The container's task must be deleted
    /// first.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may.
    ///
    /// # Cancellation
    ///
    /// The container may or may not have been deleted.
    pub async fn delete_container(&self, task: &TaskId) -> Result<(), Error> {
        let containers = Service::Containers { namespace: &task.namespace };
        self.call(containers, "Delete", Named { name: task.container.clone() }, QUERY_TIMEOUT).await
    }

    /// Deletes one of containerd's namespaces. containerd refuses unless it is empty.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may.
    ///
    /// # Cancellation
    ///
    /// The namespace may or may not have been deleted.
    pub async fn delete_namespace(&self, namespace: &str) -> Result<(), Error> {
        let namespaces = Service::Namespaces { namespace };
        self.call(namespaces, "Delete", Named { name: namespace.to_owned() }, QUERY_TIMEOUT).await
    }
}

#[derive(Clone, Message)]
struct Any {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes, tag = "2")]
    value: Vec<u8>,
}

impl Any {
    fn of(type_url: &str, message: &impl Message) -> Self {
        Self { type_url: type_url.to_owned(), value: message.encode_to_vec() }
    }

    /// Wraps one of the OCI runtime spec's types, which containerd takes as JSON.
    fn oci(name: &str, value: &Value) -> Self {
        Self { type_url: format!("{OCI_TYPES}/{name}"), value: value.to_string().into_bytes() }
    }
}

#[derive(Clone, Message)]
struct RuncOptions {
    #[prost(bool, tag = "1")]
    no_pivot_root: bool,
    #[prost(bool, tag = "2")]
    no_new_keyring: bool,
    #[prost(string, tag = "3")]
    shim_cgroup: String,
    #[prost(string, tag = "6")]
    binary_name: String,
    #[prost(string, tag = "7")]
    root: String,
    #[prost(bool, tag = "9")]
    systemd_cgroup: bool,
}

#[derive(Clone, Message)]
struct GenericOptions {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(string, tag = "2")]
    config_path: String,
}

#[derive(Clone, Message)]
struct Runtime {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "2")]
    options: Option<Any>,
}

#[derive(Clone, Message)]
struct Container {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(message, optional, tag = "4")]
    runtime: Option<Runtime>,
    #[prost(message, optional, tag = "5")]
    spec: Option<Any>,
}

/// The answer to `List` and, with one container, the request of `Create`.
#[derive(Clone, Message)]
struct Containers {
    #[prost(message, repeated, tag = "1")]
    containers: Vec<Container>,
}

/// The request that deletes a container, or a namespace.
#[derive(Clone, Message)]
struct Named {
    #[prost(string, tag = "1")]
    name: String,
}

/// The answer to `Start`, which is a process ID, and to `Wait`, which is an exit code.
#[derive(Clone, Message)]
struct Number {
    #[prost(uint32, tag = "1")]
    value: u32,
}

#[derive(Clone, Message)]
struct CreateTaskRequest {
    #[prost(string, tag = "1")]
    container_id: String,
    #[prost(string, tag = "10")]
    runtime_path: String,
}

/// What `Start`, `Wait` and `DeleteProcess` take. No `exec_id` means the first process.
#[derive(Clone, Message)]
struct ProcessRequest {
    #[prost(string, tag = "1")]
    container_id: String,
    #[prost(string, tag = "2")]
    exec_id: String,
}

#[derive(Clone, Message)]
struct ExecRequest {
    #[prost(string, tag = "1")]
    container_id: String,
    #[prost(message, optional, tag = "6")]
    spec: Option<Any>,
    #[prost(string, tag = "7")]
    exec_id: String,
}

#[derive(Clone, Message)]
struct KillRequest {
    #[prost(string, tag = "1")]
    container_id: String,
    #[prost(uint32, tag = "3")]
    signal: u32,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn options(runtime_type: &str, options: Value) -> Option<Any> {
        let runtime_type = runtime_type.to_owned();
        LoadedHandler { runtime_type, options, ..LoadedHandler::default() }.shim_options()
    }

    #[test]
    fn the_runc_shim_gets_its_own_options_in_whatever_case_the_config_has_them() {
        let given = json!({"binaryname": "/bin/crun", "systemdCgroup": true});
        let any = options("io.containerd.runc.v2", given).unwrap();
        let decoded = RuncOptions::decode(any.value.as_slice()).unwrap();
        assert_eq!(any.type_url, "containerd.runc.v1.Options");
        assert_eq!((decoded.binary_name.as_str(), decoded.systemd_cgroup), ("/bin/crun", true));
    }

    #[test]
    fn a_shim_with_no_options_gets_none_since_the_runc_shim_cannot_read_generic_ones() {
        assert!(options("/opt/shim", Value::Null).is_none());
        let any = options("/opt/shim", json!({"ConfigPath": "/a"})).unwrap();
        assert_eq!(GenericOptions::decode(any.value.as_slice()).unwrap().config_path, "/a");
    }
}
