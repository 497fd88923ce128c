//! The cluster's certificates and kubeconfigs.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::addresses::{ADDRESS, SERVICE_ADDRESS};
use crate::error::Result;
use crate::files;
use crate::process::Run;

/// An OpenSSL config that allows long common names, because a node's name may exceed the default
/// limit.
const LONG_NAMES: &str = "openssl_conf = init\n[init]\nstbl_section = limits\n[limits]\ncommonName = max:300\n[req]\ndistinguished_name = init\n";

pub(crate) struct Pki {
    dir: PathBuf,
}

impl Pki {
    pub(crate) fn new(lab_dir: &Path) -> Self {
        Self { dir: lab_dir.join("pki") }
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    /// Makes the CA, and the certificates that the control plane and its administrator need.
    pub(crate) fn create(&self) -> Result {
        files::write(&self.file("openssl.cnf"), LONG_NAMES)?;
        certificate(&self.dir, "ca", "/CN=lab").run()?;
        certificate(&self.dir, "tokens", "/CN=tokens").run()?;
        let names = format!("subjectAltName=IP:{ADDRESS},IP:{SERVICE_ADDRESS}");
        self.sign(&self.dir, "server", "/CN=server", &names)?;
        self.client(&self.dir, "admin", "/O=system:masters/CN=admin")
    }

    /// Writes the kubeconfig `<name>.conf`, and the files that it names, into `dir`.
    pub(crate) fn client(&self, dir: &Path, name: &str, subject: &str) -> Result {
        files::write(&dir.join("ca.crt"), files::read(&self.file("ca.crt"))?)?;
        self.sign(dir, name, subject, "extendedKeyUsage=clientAuth")?;
        let server = format!("https://{SERVICE_ADDRESS}");
        let user = json!({"client-certificate": format!("{name}.crt"), "client-key": format!("{name}.key")});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": {"server": server, "certificate-authority": "ca.crt"}}],
            "users": [{"name": "lab", "user": user}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "current-context": "lab",
        });
        files::write(&dir.join(format!("{name}.conf")), config.to_string())
    }

    fn sign(&self, dir: &Path, name: &str, subject: &str, extension: &str) -> Result {
        (certificate(dir, name, subject)
            .env("OPENSSL_CONF", self.file("openssl.cnf"))
            .arg("-CA")
            .arg(self.file("ca.crt")))
        .arg("-CAkey")
        .arg(self.file("ca.key"))
        .args(["-addext", "basicConstraints=CA:FALSE", "-addext", extension])
        .run()
    }
}

pub(crate) fn certificate(dir: &Path, name: &str, subject: &str) -> Command {
    let mut command = Command::new("openssl");
    command.args(["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]);
    command.args(["-nodes", "-days", "365", "-subj", subject]);
    command.arg("-keyout").arg(dir.join(format!("{name}.key")));
    command.arg("-out").arg(dir.join(format!("{name}.crt")));
    command
}
