//! A running lab, and the clients that talk to it.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::addresses::SERVICE_ADDRESS;
use crate::cache::{Cache, Containerd};
use crate::error::{At, LabError, Result};
use crate::files;
use crate::pki::Pki;
use crate::process::{Run, is_root};
use crate::sandbox::{GO_SETTINGS, Sandbox};

/// The namespace that Shimwright is installed in.
pub const NAMESPACE: &str = "shimwright";
/// Where `kubectl proxy` listens, in the lab's directory.
pub(crate) const API_SOCKET: &str = "api.sock";

/// A running cluster. Dropping a lab that is [attached](crate::Lifetime::Attached) takes it down.
pub struct Lab {
    pub(crate) sandbox: Sandbox,
    pub(crate) cache: Cache,
}

/// Fails, with advice, unless this process may start a lab.
///
/// # Errors
///
/// [`LabError::NotRoot`] if this process is not root.
pub fn require_root() -> Result {
    if is_root() { Ok(()) } else { Err(LabError::NotRoot) }
}

impl Lab {
    /// Finds a lab that is running.
    ///
    /// # Errors
    ///
    /// Fails without root, or if no lab of this name is running.
    pub fn find(name: &str) -> Result<Self> {
        require_root()?;
        Ok(Self { sandbox: Sandbox::find(name)?, cache: Cache::open() })
    }

    /// Takes a lab down, if it is running, and removes its files.
    ///
    /// # Errors
    ///
    /// Fails without root, or if the lab's cgroups or files cannot be removed.
    pub fn down(name: &str) -> Result {
        require_root()?;
        Sandbox::stop(name)
    }

    /// The directory that holds the lab's logs and disks, for as long as the lab runs.
    pub fn dir(&self) -> &Path {
        &self.sandbox.dir
    }

    /// kubectl, as the cluster's administrator.
    pub fn kubectl(&self, args: &[impl AsRef<OsStr>]) -> Command {
        self.client(&self.cache.kubernetes("kubectl"), args)
    }

    /// Helm, as the cluster's administrator.
    pub fn helm(&self, args: &[impl AsRef<OsStr>]) -> Command {
        self.client(&Self::helm_program(), args)
    }

    /// Where [`Self::fetch`] puts Helm.
    pub fn helm_program() -> std::path::PathBuf {
        Cache::open().kubernetes("helm")
    }

    /// Where [`Self::fetch`] puts cosign.
    pub fn cosign_program() -> std::path::PathBuf {
        Cache::open().extra("cosign")
    }

    /// Where [`Self::fetch`] puts a release of containerd.
    pub fn containerd_program(version: Containerd) -> std::path::PathBuf {
        Cache::open().containerd(version).join("usr/bin/containerd")
    }

    /// Applies an object with `kubectl apply`.
    ///
    /// # Errors
    ///
    /// Fails if the API server refuses the object.
    pub fn apply(&self, object: &Value) -> Result {
        self.kubectl(&["apply", "--filename=-"]).feed(object.to_string().as_bytes()).map(drop)
    }

    /// Returns what `kubectl get` would print as JSON. The common kinds are read through
    /// [`Self::read`], which starts no process.
    ///
    /// # Errors
    ///
    /// Fails if the object does not exist, or the API server does not answer.
    pub fn get(&self, what: &[&str]) -> Result<Value> {
        let path = match what {
            ["node", name] => format!("/api/v1/nodes/{name}"),
            ["pod", name] => format!("/api/v1/namespaces/default/pods/{name}"),
            ["runtimeclass", name] => format!("/apis/node.k8s.io/v1/runtimeclasses/{name}"),
            [kind @ ("noderuntime" | "nodeinstallation"), name] => {
                format!("/apis/shimwright.dev/v1alpha1/{kind}s/{name}")
            }
            _ => {
                return Ok(serde_json::from_str(
                    &self.kubectl(&["get", "--output=json"]).args(what).read()?,
                )?);
            }
        };
        self.read(&path)
    }

    /// Reads a path of the API through `kubectl proxy`. Tests poll, and starting kubectl for each
    /// try would take a tenth of the machine's CPU.
    ///
    /// # Errors
    ///
    /// Fails if the answer is not a 200 with JSON.
    pub fn read(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.read_text(path)?)?)
    }

    /// Reads a path of the API whose answer is not JSON, such as a pod's log.
    ///
    /// # Errors
    ///
    /// Fails if the API server refuses the request.
    pub fn read_text(&self, path: &str) -> Result<String> {
        self.request("GET", path, "")
    }

    /// Whether there is an object at a path of the API.
    ///
    /// # Errors
    ///
    /// Fails if the answer is neither the object nor a 404.
    pub fn exists(&self, path: &str) -> Result<bool> {
        match self.read(path) {
            Ok(_) => Ok(true),
            Err(LabError::Refused { answer, .. }) if answer.starts_with("HTTP/1.0 404") => {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// Merges `patch` into the object at a path of the API. Like [`Self::read`], this starts no
    /// process.
    ///
    /// # Errors
    ///
    /// Fails if the API server refuses the patch.
    pub fn patch(&self, path: &str, patch: &Value) -> Result {
        self.request("PATCH", path, &patch.to_string()).map(drop)
    }

    /// Deletes the object or the collection at a path of the API, and does not wait.
    ///
    /// # Errors
    ///
    /// Fails if the API server refuses the deletion.
    pub fn delete(&self, path: &str) -> Result {
        self.request("DELETE", path, "").map(drop)
    }

    /// Why the API server would refuse to create `object` in the collection at `path`, or `None`
    /// if it would create it. Nothing is stored. As with kubectl, an unknown field is refused.
    ///
    /// # Errors
    ///
    /// Fails if the API server does not answer.
    pub fn refusal_to_create(&self, path: &str, object: &Value) -> Result<Option<String>> {
        let dry_run = format!("{path}?dryRun=All&fieldValidation=Strict");
        match self.request("POST", &dry_run, &object.to_string()) {
            Ok(_) => Ok(None),
            Err(LabError::Refused { answer, .. }) => {
                let (_head, body) = answer.split_once("\r\n\r\n").unwrap_or_default();
                let status: Value = serde_json::from_str(body)?;
                Ok(Some(status["message"].as_str().unwrap_or(body).to_owned()))
            }
            Err(error) => Err(error),
        }
    }

    fn request(&self, method: &str, path: &str, body: &str) -> Result<String> {
        let media_type = if method == "PATCH" { "merge-patch+json" } else { "json" };
        let socket = self.dir().join(API_SOCKET);
        let mut answer = String::new();
        let mut proxy = UnixStream::connect(&socket).at("connect to", &socket)?;
        // In HTTP/1.0 the body is all that follows the head.
        let head = [
            format!("{method} {path} HTTP/1.0"),
            "Host: localhost".to_owned(),
            format!("Content-Type: application/{media_type}"),
            format!("Content-Length: {}", body.len()),
        ];
        write!(proxy, "{}\r\n\r\n{body}", head.join("\r\n"))
            .and_then(|()| proxy.read_to_string(&mut answer))
            .at("ask", &socket)?;
        match answer.split_once("\r\n\r\n") {
            Some((head, body)) if head.starts_with("HTTP/1.0 2") => Ok(body.to_owned()),
            _ => Err(LabError::Refused { path: path.to_owned(), answer }),
        }
    }

    /// A curl command that requests a path of the API server, with no credentials.
    pub fn curl(&self, path: &str) -> Command {
        let mut command = self.sandbox.on_network("curl");
        command.args(["--silent", "--show-error", "--cacert"]).arg(self.pki().file("ca.crt"));
        command.arg(format!("https://{SERVICE_ADDRESS}{path}"));
        command
    }

    /// A command that runs one of this machine's programs on the lab's network, as the cluster's
    /// administrator.
    pub fn client(&self, program: &Path, args: &[impl AsRef<OsStr>]) -> Command {
        let mut command = self.sandbox.on_network(program);
        command.env("KUBECONFIG", self.pki().file("admin.conf"));
        command.envs(GO_SETTINGS);
        command.env("KUBECACHEDIR", self.dir().join("kubectl")).args(args);
        command
    }

    /// The command that kills the lab's process whose ID is in `pid_file`.
    pub(crate) fn kill_command(&self, pid_file: &Path) -> Result<Command> {
        let mut kill = self.sandbox.inside(self.cache.busybox());
        kill.args(["kill", "-KILL", files::read_text(pid_file)?.trim()]);
        Ok(kill)
    }

    /// A user's shell that runs `script` as [`Self::client`] does, and stops at its first failure.
    /// It finds kubectl, Helm and the programs in `programs`. Its standard error goes to its
    /// standard output, so that the two keep their order.
    pub fn bash(&self, script: &str, programs: &Path) -> Command {
        let tools = Self::helm_program().with_file_name("");
        let script = format!("exec 2>&1; {script}");
        let mut bash = self.client("bash".as_ref(), &["-eo", "pipefail", "-c", &script]);
        bash.env("PATH", format!("{}:{}:/usr/bin:/bin", programs.display(), tools.display()));
        bash.env("TERM", "xterm").env_remove("NO_COLOR").stdin(Stdio::null());
        bash
    }

    pub(crate) fn pki(&self) -> Pki {
        Pki::new(self.dir())
    }

    pub(crate) fn ip(&self, args: &[&str]) -> Result {
        self.sandbox.inside("ip").args(args).run()
    }
}
