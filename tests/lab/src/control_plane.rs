//! etcd, the API server and its companions, a registry and a file server.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::json;

use crate::addresses::{ADDRESS, FILE_SERVER, REGISTRY, SERVICE_ADDRESS};
use crate::cluster::{API_SOCKET, Lab, NAMESPACE};
use crate::error::{At, Result};
use crate::files;
use crate::process::Run;
use crate::wait::eventually;

const AUDIT_LOG: &str = "logs/audit.log";

/// A command line, some of whose arguments are paths.
struct Line {
    words: Vec<OsString>,
}

impl Line {
    fn new(program: PathBuf, words: &[&str]) -> Self {
        let words = std::iter::once(program.into()).chain(words.iter().map(OsString::from));
        Self { words: words.collect() }
    }

    fn path(mut self, flag: &str, path: PathBuf) -> Self {
        self.words.extend([flag.into(), path.into()]);
        self
    }
}

impl Lab {
    pub(crate) fn start_control_plane(&self) -> Result {
        // Only root may read the lab's directory, which holds the cluster's keys and the nodes'
        // disks.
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
        // With this flag a dead node is NotReady after 20 s, instead of the default 50 s.
        controllers.words.push("--node-monitor-grace-period=20s".into());
        let controllers = controllers
            .path("--service-account-private-key-file", self.pki().file("tokens.key"))
            .path("--root-ca-file", self.pki().file("ca.crt"));
        self.sandbox.daemon("controller-manager", &controllers.words)?;
        self.sandbox.daemon("scheduler", &client("kube-scheduler").words)?;
        let proxy = Line::new(self.cache.kubernetes("kubectl"), &["proxy"])
            .path("--kubeconfig", self.pki().file("admin.conf"))
            .path("--unix-socket", dir.join(API_SOCKET));
        self.sandbox.daemon("kubectl-proxy", &proxy.words)?;
        eventually("the controller manager", || {
            self.read("/api/v1/namespaces/default/serviceaccounts/default").map(drop)
        })
    }

    fn start_stores(&self) -> Result {
        let dir = &self.sandbox.dir;
        let etcd = Line::new(self.cache.tool("usr/bin/etcd"), &["--unsafe-no-fsync"]);
        self.sandbox.daemon("etcd", &etcd.path("--data-dir", dir.join("etcd")).words)?;

        let config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": dir.join("registry")}},
            "http": {"addr": REGISTRY},
        });
        files::write(&dir.join("registry.json"), config.to_string())?;
        let registry = Line::new(self.cache.tool("usr/bin/docker-registry"), &[]);
        self.sandbox
            .daemon("registry", &registry.path("serve", dir.join("registry.json")).words)?;

        files::make_dir(&dir.join("www"))?;
        let server = Line::new(self.cache.busybox(), &["httpd", "-f", "-v", "-p", FILE_SERVER]);
        self.sandbox.daemon("files", &server.path("-h", dir.join("www")).words)
    }

    /// The audit event of each request that the operator and the installers have made.
    ///
    /// # Errors
    ///
    /// Fails if the audit log cannot be read.
    pub fn requests(&self) -> Result<Vec<serde_json::Value>> {
        let log = files::read_text(&self.dir().join(AUDIT_LOG))?;
        Ok(log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
    }

    /// Kills the controller manager and the scheduler, which would act on nodes that are only objects.
    ///
    /// # Errors
    ///
    /// Fails if either is not running.
    pub fn stop_controllers(&self) -> Result {
        self.sandbox
            .inside(self.cache.busybox())
            .args(["killall", "-KILL", "kube-controller-manager", "kube-scheduler"])
            .run()
    }

    /// Moves the calling thread, and the threads and processes that it starts, onto the lab's
    /// network. Returns the administrator's kubeconfig.
    ///
    /// # Errors
    ///
    /// Fails if the lab's network namespace cannot be entered.
    pub fn join(&self) -> Result<PathBuf> {
        self.sandbox.join_network().map(|()| self.pki().file("admin.conf"))
    }

    /// Kills the API server. etcd keeps its data.
    ///
    /// # Errors
    ///
    /// Fails if the API server is not running.
    pub fn stop_api_server(&self) -> Result {
        // The lab has a PID namespace of its own, so no process outside the lab is matched.
        self.sandbox.inside(self.cache.busybox()).args(["killall", "-KILL", "kube-apiserver"]).run()
    }

    /// Starts the API server, and waits until it is ready.
    ///
    /// # Errors
    ///
    /// Fails if the API server does not become ready in time.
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
            .map(|component| format!("system:serviceaccount:{NAMESPACE}:shimwright-{component}"));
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
        self.sandbox.daemon("apiserver", &line.words)?;
        eventually("the API server", || self.kubectl(&["get", "--raw", "/readyz"]).run())
    }
}
