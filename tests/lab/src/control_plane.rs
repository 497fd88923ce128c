//! etcd, the API server and its companions, a registry and a file server.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::json;

use crate::error::{At, Result};
use crate::process::Run;
use crate::{Lab, eventually, files};

pub(crate) const ADDRESS: &str = "10.77.0.1";
/// The API server listens on its Service's own address, so pods need no kube-proxy.
pub(crate) const SERVICE_ADDRESS: &str = "10.96.0.1";
/// The registry that needs neither TLS nor a login.
pub const REGISTRY: &str = "10.77.0.1:5000";
pub(crate) const FILE_SERVER: &str = "10.77.0.1:8000";

/// Where `kubectl proxy` listens, in the lab's directory.
pub(crate) const API_SOCKET: &str = "api.sock";
const AUDIT_LOG: &str = "logs/audit.log";

/// A program's arguments, some of which are paths.
struct Line(Vec<OsString>);

impl Line {
    fn new(program: PathBuf, words: &[&str]) -> Self {
        Self(std::iter::once(program.into()).chain(words.iter().map(OsString::from)).collect())
    }

    fn path(mut self, flag: &str, path: PathBuf) -> Self {
        self.0.extend([flag.into(), path.into()]);
        self
    }
}

impl Lab {
    pub(crate) fn start_control_plane(&self) -> Result {
        // It holds the cluster's keys, and the nodes' disks.
        let dir = &self.sandbox.dir;
        fs::set_permissions(dir, Permissions::from_mode(0o700)).at("protect", dir)?;
        self.ip(&["link", "set", "lo", "up"])?;
        self.ip(&["link", "add", "br0", "address", "02:00:00:00:00:01", "up", "type", "bridge"])?;
        self.ip(&["address", "add", &format!("{ADDRESS}/24"), "dev", "br0"])?;
        self.ip(&["address", "add", SERVICE_ADDRESS, "dev", "br0"])?;
        self.pki().create()?;
        self.start_stores()?;
        self.start_api_server()?;
        let client = |program| {
            Line::new(self.cache.kubernetes(program), &["--leader-elect=false", "--secure-port=0"])
                .path("--kubeconfig", self.pki().file("admin.conf"))
        };
        let mut controllers = client("kube-controller-manager");
        // A dead node is NotReady in 20 s, and not in 50.
        controllers.0.push("--node-monitor-grace-period=20s".into());
        let controllers = controllers
            .path("--service-account-private-key-file", self.pki().file("tokens.key"))
            .path("--root-ca-file", self.pki().file("ca.crt"));
        self.sandbox.daemon("controller-manager", &controllers.0)?;
        self.sandbox.daemon("scheduler", &client("kube-scheduler").0)?;
        let proxy = Line::new(self.cache.kubernetes("kubectl"), &["proxy"])
            .path("--kubeconfig", self.pki().file("admin.conf"))
            .path("--unix-socket", dir.join(API_SOCKET));
        self.sandbox.daemon("kubectl-proxy", &proxy.0)?;
        eventually("the controller manager", || {
            self.read("/api/v1/namespaces/default/serviceaccounts/default").map(drop)
        })
    }

    fn start_stores(&self) -> Result {
        let dir = &self.sandbox.dir;
        let etcd = Line::new(self.cache.tool("usr/bin/etcd"), &["--unsafe-no-fsync"]);
        self.sandbox.daemon("etcd", &etcd.path("--data-dir", dir.join("etcd")).0)?;

        let config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": dir.join("registry")}},
            "http": {"addr": REGISTRY},
        });
        files::write(&dir.join("registry.json"), config.to_string())?;
        let registry = Line::new(self.cache.tool("usr/bin/docker-registry"), &[]);
        self.sandbox.daemon("registry", &registry.path("serve", dir.join("registry.json")).0)?;

        files::make_dir(&dir.join("www"))?;
        let server = Line::new(self.cache.busybox(), &["httpd", "-f", "-v", "-p", FILE_SERVER]);
        self.sandbox.daemon("files", &server.path("-h", dir.join("www")).0)
    }

    /// The audit event of each request that the operator and the installers have made.
    pub fn requests(&self) -> Result<Vec<serde_json::Value>> {
        let log = files::read_text(&self.dir().join(AUDIT_LOG))?;
        Ok(log.lines().filter_map(|it| serde_json::from_str(it).ok()).collect())
    }

    /// Kills the controller manager and the scheduler, which would act on nodes that are only objects.
    pub fn stop_controllers(&self) -> Result {
        self.sandbox
            .inside(self.cache.busybox())
            .args(["killall", "-KILL", "kube-controller-manager", "kube-scheduler"])
            .run()
    }

    /// Moves the calling thread, and what it starts, onto the lab's network, and gives the
    /// administrator's kubeconfig.
    pub fn join(&self) -> Result<PathBuf> {
        self.sandbox.join_network().map(|()| self.pki().file("admin.conf"))
    }

    /// Kills the API server. etcd keeps all that it had.
    pub fn stop_api_server(&self) -> Result {
        // The lab has a PID namespace of its own, so there is no other of this name.
        self.sandbox.inside(self.cache.busybox()).args(["killall", "-KILL", "kube-apiserver"]).run()
    }

    /// Starts the API server, and waits until it is ready.
    pub fn start_api_server(&self) -> Result {
        let flags = [
            "--etcd-servers=http://127.0.0.1:2379",
            &format!("--advertise-address={ADDRESS}"),
            "--secure-port=443",
            "--service-account-issuer=https://lab",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
            "--allow-privileged",
            "--kubelet-preferred-address-types=InternalIP",
        ];
        let keys = [
            ("--tls-cert-file", "server.crt"),
            ("--tls-private-key-file", "server.key"),
            ("--client-ca-file", "ca.crt"),
            ("--service-account-key-file", "tokens.crt"),
            ("--service-account-signing-key-file", "tokens.key"),
            ("--kubelet-client-certificate", "admin.crt"),
            ("--kubelet-client-key", "admin.key"),
        ];
        let line = keys.iter().fold(
            Line::new(self.cache.kubernetes("kube-apiserver"), &flags),
            |line, (flag, file)| line.path(flag, self.pki().file(file)),
        );
        let accounts = ["operator", "installer"]
            .map(|it| format!("system:serviceaccount:{}:shimwright-{it}", crate::NAMESPACE));
        let rule =
            json!({"level": "Metadata", "users": accounts, "omitStages": ["RequestReceived"]});
        let policy = self.dir().join("audit.json");
        files::write(
            &policy,
            json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]}).to_string(),
        )?;
        let line = line
            .path("--audit-policy-file", policy)
            .path("--audit-log-path", self.dir().join(AUDIT_LOG));
        self.sandbox.daemon("apiserver", &line.0)?;
        eventually("the API server", || self.kubectl(&["get", "--raw", "/readyz"]).run())
    }
}
