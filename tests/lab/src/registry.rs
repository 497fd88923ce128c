//! Registries that require TLS and credentials, and signatures for their images.

use std::io::{self, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc;
use std::thread;

use serde_json::{Value, json};
use shimwright_image::Image;

use crate::addresses::{ADDRESS, SERVICE_ADDRESS};
use crate::cluster::Lab;
use crate::error::{At, LabError, Result};
use crate::files;
use crate::fixtures::ImageArchive;
use crate::process::Run;
use crate::wait::eventually;

/// The user of the private registries and of the proxy.
pub const USER: &str = "robot";
/// The password of [`USER`].
pub const PASSWORD: &str = "open0sesame";
/// The hash of [`PASSWORD`]. The registry accepts only bcrypt.
const PASSWORD_HASH: &str = "$2b$04$tPK.943IsXl5VKXSRO3dauDDagyKKWJERF5wE5WkMV1HOC1xdzJIu";

/// A registry that requires credentials, and whose certificate is from the lab's own CA.
pub struct PrivateRegistry<'lab> {
    lab: &'lab Lab,
    port: u16,
}

/// A key pair of cosign's.
pub struct SigningKey {
    private: PathBuf,
    /// The text of `cosign.pub`.
    pub public: String,
}

impl Lab {
    /// Starts a new private registry.
    ///
    /// # Errors
    ///
    /// Fails if the registry does not answer in time.
    pub fn private_registry(&self) -> Result<PrivateRegistry<'_>> {
        let registry = self.claim_registry()?;
        registry.configure(&registry.dir(), &self.server_tls())?;
        registry.start().map(|()| registry)
    }

    /// Serves the open registry's images over TLS as well, with a certificate from the lab's own CA
    /// and no credentials. Returns the URL.
    ///
    /// # Errors
    ///
    /// Fails if the mirror does not answer in time.
    pub fn tls_mirror(&self) -> Result<String> {
        let mirror = self.claim_registry()?;
        let config = mirror.open_config(&self.dir().join("registry"), &self.server_tls());
        files::write(&mirror.dir().join("config.json"), config.to_string())?;
        mirror.start()?;
        Ok(format!("https://{}", mirror.host()))
    }

    fn server_tls(&self) -> Value {
        let pki = self.pki();
        json!({"certificate": pki.file("server.crt"), "key": pki.file("server.key")})
    }

    fn claim_registry(&self) -> Result<PrivateRegistry<'_>> {
        files::make_dir(&self.dir().join("registries"))?;
        // Making the directory claims the port, even among threads.
        let mut all = (5001..6000).map(|port| PrivateRegistry { lab: self, port });
        all.find(|registry| std::fs::create_dir(registry.dir()).is_ok()).ok_or(LabError::Full)
    }
}

impl PrivateRegistry<'_> {
    /// A config that asks for no credentials.
    fn open_config(&self, storage: &Path, tls: &Value) -> Value {
        json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": storage}},
            "http": {"addr": format!("0.0.0.0:{}", self.port), "tls": tls},
        })
    }

    fn configure(&self, storage: &Path, tls: &Value) -> Result {
        let dir = self.dir();
        let mut config = self.open_config(storage, tls);
        config["auth"] = json!({"htpasswd": {"realm": "lab", "path": dir.join("users")}});
        files::write(&dir.join("users"), format!("{USER}:{PASSWORD_HASH}\n"))?;
        files::write(&dir.join("config.json"), config.to_string())
    }

    /// Starts a second registry with the same images, which also requires a client certificate from
    /// the lab's CA. The twin's own certificate is self-signed for `name`, as `openssl req -x509`
    /// makes it. Returns the twin and that certificate.
    ///
    /// # Errors
    ///
    /// Fails if the registry does not answer in time.
    pub fn twin_that_wants_a_certificate(
        &self,
        name: &str,
    ) -> Result<(PrivateRegistry<'_>, String)> {
        let twin = self.lab.claim_registry()?;
        let mut openssl = crate::pki::certificate(&twin.dir(), "own", &format!("/CN={name}"));
        openssl.args(["-addext", &format!("subjectAltName=DNS:{name}")]).run()?;
        let [certificate, key] = ["own.crt", "own.key"].map(|file| twin.dir().join(file));
        let tls =
            json!({"certificate": certificate, "key": key, "clientcas": [self.lab.authority()]});
        twin.configure(&self.dir(), &tls)?;
        twin.start()?;
        Ok((twin, files::read_text(&certificate)?))
    }

    /// The registry's address and port.
    pub fn host(&self) -> String {
        format!("{ADDRESS}:{}", self.port)
    }

    /// A second address and port of the registry, so that a test can route some clients differently
    /// from others.
    pub fn second_host(&self) -> String {
        format!("{SERVICE_ADDRESS}:{}", self.port)
    }

    /// Starts the registry, with the images that it had.
    ///
    /// # Errors
    ///
    /// Fails if the registry does not answer in time.
    pub fn start(&self) -> Result {
        let script = r#"echo $$ > "$1/pid"; exec "$0" serve "$1/config.json""#;
        let program = self.lab.cache.tool("usr/bin/docker-registry");
        self.lab.sandbox.daemon(
            &self.name(),
            &["sh".into(), "-c".into(), script.into(), program, self.dir()],
        )?;
        let url = format!("https://{}/", self.host());
        eventually("a private registry", || {
            let mut curl = self.lab.sandbox.on_network("curl");
            curl.arg("--cert").arg(self.lab.pki().file("admin.crt"));
            curl.arg("--key").arg(self.lab.pki().file("admin.key")).args(["--insecure", &url]).run()
        })
    }

    /// Kills the registry. Its images stay on disk.
    ///
    /// # Errors
    ///
    /// Fails if the registry is not running.
    pub fn stop(&self) -> Result {
        self.lab.kill_command(&self.dir().join("pid"))?.run()
    }

    /// The registry's log, with each request that it has answered and the answer's status.
    ///
    /// # Errors
    ///
    /// Fails if the log cannot be read.
    pub fn log(&self) -> Result<String> {
        files::read_text(&self.lab.dir().join("logs").join(self.name() + ".log"))
    }

    /// Pushes one image, or an index of several, as `name:tag`, and returns its digest.
    ///
    /// # Errors
    ///
    /// Fails if the image cannot be read, written or pushed.
    pub fn push(&self, images: &[Image], name: &str) -> Result<String> {
        let ImageArchive { path, digest } = self.lab.archive(images)?;
        let mut skopeo = self.lab.push(&path, &format!("{}/{name}", self.host()));
        skopeo.arg(format!("--dest-creds={USER}:{PASSWORD}")).run().map(|()| digest)
    }

    /// Makes a key pair.
    ///
    /// # Errors
    ///
    /// Fails if cosign fails.
    pub fn new_key(&self) -> Result<SigningKey> {
        let prefix = self.dir().join(uuid::Uuid::new_v4().simple().to_string());
        self.cosign().args(["generate-key-pair", "--output-key-prefix"]).arg(&prefix).run()?;
        Ok(SigningKey {
            private: prefix.with_extension("key"),
            public: files::read_text(&prefix.with_extension("pub"))?,
        })
    }

    /// Signs `name@digest`, as cosign 3 does or, without `as_bundle`, as earlier releases do.
    ///
    /// # Errors
    ///
    /// Fails if cosign fails.
    pub fn sign(&self, image: &str, key: &SigningKey, as_bundle: bool) -> Result {
        (self.cosign().args(["sign", "--yes", "--use-signing-config=false", "--tlog-upload=false"]))
            .args(["--registry-username", USER, "--registry-password", PASSWORD])
            .arg(format!("--new-bundle-format={as_bundle}"))
            .arg("--key")
            .arg(&key.private)
            .arg(format!("{}/{image}", self.host()))
            .run()
    }

    /// Starts a relay to the registry, and returns the relay's address and port. Once one answer
    /// through the relay has reached `bytes`, the registry is killed.
    ///
    /// # Errors
    ///
    /// Fails if the registry was never started, or the relay cannot listen.
    pub fn host_that_dies_after(&self, bytes: u64) -> Result<String> {
        let mut kill = self.lab.kill_command(&self.dir().join("pid"))?;
        let (reached, killer) = mpsc::channel();
        thread::spawn(move || killer.recv().map(|_done: mpsc::Sender<()>| kill.run()));
        let server = self.host();
        let sandbox = &self.lab.sandbox;
        let listen = || {
            sandbox.join_network()?;
            let listener = TcpListener::bind((ADDRESS, 0)).at("listen on", ADDRESS)?;
            let host = listener.local_addr().at("listen on", ADDRESS)?.to_string();
            thread::spawn(move || {
                for client in listener.incoming().flatten() {
                    let server = server.clone();
                    let reached = reached.clone();
                    thread::spawn(move || relay(client, &server, bytes, &reached));
                }
            });
            Ok(host)
        };
        thread::scope(|scope| scope.spawn(listen).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn cosign(&self) -> Command {
        let mut command = self.lab.sandbox.on_network(self.lab.cache.extra("cosign"));
        command
            .env("COSIGN_PASSWORD", "")
            .env("HOME", self.dir())
            .env("SSL_CERT_FILE", self.lab.authority());
        command
    }

    fn name(&self) -> String {
        format!("registry-{}", self.port)
    }

    fn dir(&self) -> PathBuf {
        self.lab.dir().join("registries").join(self.port.to_string())
    }
}

/// Relays one connection. When the answer reaches `bytes`, the relay sends a sender through
/// `reached`, and pauses until that sender is dropped.
fn relay(
    mut client: TcpStream,
    server: &str,
    bytes: u64,
    reached: &mpsc::Sender<mpsc::Sender<()>>,
) -> io::Result<()> {
    let server = TcpStream::connect(server)?;
    let mut requests = client.try_clone()?;
    let mut upstream = server.try_clone()?;
    thread::spawn(move || {
        io::copy(&mut requests, &mut upstream).and(upstream.shutdown(Shutdown::Write))
    });
    let copied = io::copy(&mut (&server).take(bytes), &mut client).and_then(|count| {
        let (done, wait) = mpsc::channel();
        if count == bytes && reached.send(done).is_ok() {
            let _ = wait.recv();
        }
        io::copy(&mut &server, &mut client)
    });
    client.shutdown(Shutdown::Both).and(copied.map(drop))
}
