//! What the demo and the tests put into a lab: images, artifacts and Shimwright itself.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use shimwright_image::{Image, sha256};

use crate::addresses::{FILE_SERVER, REGISTRY};
use crate::cache::Containerd;
use crate::cluster::{Lab, NAMESPACE};
use crate::error::Result;
use crate::files;
use crate::process::Run;
use crate::wait::eventually;

/// A busybox image whose command sleeps. The nodes also use it as their pause image.
pub const BUSYBOX_IMAGE: &str = "10.77.0.1:5000/busybox:1";
/// Where [`Lab::push_builder`] puts buildah.
pub const BUILDER_IMAGE: &str = "10.77.0.1:5000/buildah:1";
/// What the WebAssembly pod prints.
pub const WASM_GREETING: &str = "Hello from WebAssembly!\n";

/// This annotation tells crun to run a container as WebAssembly if its command is a `.wasm` file.
const WASM_ANNOTATION: &str = "module.wasm.image/variant";

/// A file on the lab's web server.
pub struct Served {
    /// The URL at which nodes find the file.
    pub url: String,
    /// The file's digest, as `sha256:…`.
    pub digest: String,
}

/// An OCI archive that is ready to be pushed.
pub(crate) struct ImageArchive {
    pub(crate) path: PathBuf,
    /// The digest of the archive's image or index.
    pub(crate) digest: String,
}

impl Lab {
    /// Puts a file on the lab's web server.
    ///
    /// # Errors
    ///
    /// Fails if the file cannot be written.
    pub fn serve(&self, name: &str, content: &[u8]) -> Result<Served> {
        let (path, url) = self.place_on_web_server(name);
        files::write(&path, content)?;
        Ok(Served { url, digest: sha256(content) })
    }

    /// Where to write a file that the lab's web server is to serve, and the URL that it then has.
    pub fn place_on_web_server(&self, name: &str) -> (PathBuf, String) {
        (self.dir().join("www").join(name), format!("http://{FILE_SERVER}/{name}"))
    }

    /// Debian's build of crun.
    ///
    /// # Errors
    ///
    /// Fails if the lab's cache lacks the file.
    pub fn crun(&self) -> Result<Vec<u8>> {
        files::read(&self.cache.tool("usr/bin/crun"))
    }

    /// Debian 13's runc, 1.1.15, which nodes have.
    ///
    /// # Errors
    ///
    /// Fails if the lab's cache lacks the file.
    pub fn runc(&self) -> Result<Vec<u8>> {
        files::read(&self.cache.runc())
    }

    /// Debian 12's runc, 1.1.5.
    ///
    /// # Errors
    ///
    /// Fails if the lab's cache lacks the file.
    pub fn older_runc(&self) -> Result<Vec<u8>> {
        files::read(&self.cache.older_runc())
    }

    /// The runc shim that comes with a containerd.
    ///
    /// # Errors
    ///
    /// Fails if the lab's cache lacks the file.
    pub fn runc_shim(&self, version: Containerd) -> Result<Vec<u8>> {
        files::read(&self.cache.containerd(version).join("usr/bin/containerd-shim-runc-v2"))
    }

    /// The binary of a containerd daemon.
    ///
    /// # Errors
    ///
    /// Fails if the lab's cache lacks the file.
    pub fn containerd(&self, version: Containerd) -> Result<Vec<u8>> {
        files::read(&self.cache.containerd(version).join("usr/bin/containerd"))
    }

    /// One of the nydus snapshotter's programs.
    ///
    /// # Errors
    ///
    /// Fails if the lab's cache lacks the file.
    pub fn nydus(&self, program: &str) -> Result<Vec<u8>> {
        files::read(&self.cache.extra(program))
    }

    /// Debian's build of `soci-snapshotter-grpc`.
    ///
    /// # Errors
    ///
    /// Fails if the lab's cache lacks the file.
    pub fn soci(&self) -> Result<Vec<u8>> {
        files::read(&self.cache.soci())
    }

    /// Copies `dmsetup` and `mkfs.ext4` into `usr`, the `/usr` of a node under QEMU that is off.
    ///
    /// # Errors
    ///
    /// Fails if the files cannot be copied.
    pub fn add_thin_pool_tools(&self, usr: &Path) -> Result {
        let tools = self.cache.thin_pool_tools();
        Command::new("cp").arg("-a").arg(tools.join("sbin")).arg(tools.join("lib")).arg(usr).run()
    }

    /// Copies Debian's erofs-utils into `usr`, the `/usr` of a node under QEMU that is off.
    ///
    /// # Errors
    ///
    /// Fails if the files cannot be copied.
    pub fn add_erofs_tools(&self, usr: &Path) -> Result {
        let tools = self.cache.erofs_tools();
        Command::new("cp").arg("-a").arg(tools.join("bin")).arg(tools.join("lib")).arg(usr).run()
    }

    /// A NodeRuntime named `crun`, whose class of the same name can run WebAssembly.
    ///
    /// # Errors
    ///
    /// Fails if crun cannot be put on the web server.
    pub fn crun_runtime(&self) -> Result<Value> {
        let Served { url, digest } = self.serve("crun", &self.crun()?)?;
        Ok(json!({
            "apiVersion": "shimwright.dev/v1alpha1",
            "kind": "NodeRuntime",
            "metadata": {"name": "crun"},
            "spec": {
                "artifacts": [{"url": url, "digest": digest, "to": "crun"}],
                "classes": [{
                    "name": "crun",
                    "ociRuntime": {"path": "crun"},
                    "containerd": {"podAnnotations": [WASM_ANNOTATION]},
                }],
            },
        }))
    }

    /// Runs a pod that is only a WebAssembly module under a class, and returns what the pod
    /// printed.
    ///
    /// # Errors
    ///
    /// Fails if the pod does not succeed within 3 minutes.
    pub fn run_wasm_pod(&self, class: &str) -> Result<String> {
        let module = wat::parse_str(include_str!("hello.wat"))?;
        let image = Image::default().file("hello.wasm", 0o755, module).command(&["/hello.wasm"]);
        self.apply(&json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "hello", "annotations": {WASM_ANNOTATION: "compat-smart"}},
            "spec": {
                "runtimeClassName": class,
                "restartPolicy": "Never",
                "containers": [{"name": "hello", "image": self.push_images(&[image], "hello:1")?}],
            },
        }))?;
        let ended = "--for=jsonpath={.status.phase}=Succeeded";
        self.kubectl(&["wait", "pod/hello", ended, "--timeout=3m"]).run()?;
        let output = self.kubectl(&["logs", "hello"]).read()?;
        self.kubectl(&["delete", "pod", "hello"]).run()?;
        Ok(output)
    }

    /// Pushes an image that is only `workload.wat`, as `/workload.wasm`, and returns its name.
    ///
    /// # Errors
    ///
    /// Fails if the image cannot be read, written or pushed.
    pub fn push_wasm_workload(&self) -> Result<String> {
        let module = wat::parse_str(include_str!("workload.wat"))?;
        self.push_images(&[Image::default().file("workload.wasm", 0o755, module)], "workload:1")
    }

    /// Pushes Shimwright's image, and installs or upgrades the chart with it.
    ///
    /// # Errors
    ///
    /// Fails if the push or Helm fails.
    pub fn install_chart(&self, chart: &Path, image: &Path) -> Result {
        self.chart_command(chart, image)?.run()
    }

    /// Pushes Shimwright's image, and returns the Helm command that installs the chart with that
    /// image, or upgrades to it.
    ///
    /// # Errors
    ///
    /// Fails if the image cannot be read, written or pushed.
    pub fn chart_command(&self, chart: &Path, image: &Path) -> Result<Command> {
        // Each build gets a new tag, so that an upgrade replaces the pods.
        let tag = sha256(&files::read(image)?).replace(':', "-");
        self.push(image, &format!("{REGISTRY}/shimwright:{tag}")).run()?;
        let mut helm = self.helm(&["upgrade", "--install", "shimwright"]);
        helm.arg(chart)
            .args(["--namespace", NAMESPACE, "--create-namespace", "--wait", "--timeout=3m"])
            .args(["--set", &format!("image.repository={REGISTRY}/shimwright")])
            .args(["--set", &format!("image.tag={tag}")]);
        Ok(helm)
    }

    /// Pushes an image of Debian's buildah.
    ///
    /// # Errors
    ///
    /// Fails if the image cannot be read, written or pushed.
    pub fn push_builder(&self) -> Result {
        let top = self.cache.buildah();
        let mut find = Command::new("find");
        find.arg(&top).args(["-name", "gconv", "-prune", "-o", "-name", "share", "-prune", "-o"]);
        let listed = find.args(["!", "-type", "d", "-printf", "%P %l\n"]).read()?;
        let mut image = Image::default().uncompressed();
        for (path, target) in listed.lines().filter_map(|line| line.split_once(' ')) {
            image = match target {
                "" => image.file(path, 0o755, files::read(&top.join(path))?),
                _ => image.link(path, target),
            };
        }
        let storage = "[storage]\ndriver = 'vfs'\nrunroot = '/run/containers'\ngraphroot = '/var/lib/containers'\n";
        let texts = [
            ("etc/containers/policy.json", r#"{"default": [{"type": "insecureAcceptAnything"}]}"#),
            ("etc/containers/storage.conf", storage),
            // buildah's default limits are lowered. Without CAP_SYS_RESOURCE, which the lab lacks
            // in many containers, nothing may raise a limit.
            (
                "etc/containers/containers.conf",
                "[containers]\ndefault_ulimits = ['nofile=1024:1024', 'nproc=1024:1024']\n",
            ),
            ("etc/passwd", "root:x:0:0::/root:/bin/sh\n"),
            ("tmp/.keep", ""),
            ("var/tmp/.keep", ""),
        ];
        let image = texts
            .into_iter()
            .fold(image, |image, (path, text)| image.file(path, 0o644, text.into()));
        self.push(&self.archive(&[image])?.path, BUILDER_IMAGE).run()
    }

    /// The image that is at [`BUSYBOX_IMAGE`].
    ///
    /// # Errors
    ///
    /// Fails if the lab's cache lacks the file.
    pub fn busybox(&self) -> Result<Image> {
        let busybox = self.cache.busybox();
        let applets = Command::new(&busybox).arg("--list").read()?;
        let image = (applets.lines().filter(|applet| *applet != "busybox")).fold(
            Image::default().file("bin/busybox", 0o755, files::read(&busybox)?),
            |image, applet| image.link(Path::new("bin").join(applet), "busybox"),
        );
        // The command's path is absolute, as in the real pause image, because runwasi's shims
        // ignore the image's PATH.
        Ok(image.command(&["/bin/sleep", "2147483647"]))
    }

    pub(crate) fn push_busybox(&self) -> Result {
        let images = [self.busybox()?];
        eventually("the registry", || self.push_images(&images, "busybox:1")).map(drop)
    }

    /// Pushes one image, or an index of several, to the open registry as `name:tag`, and returns
    /// the full reference.
    ///
    /// # Errors
    ///
    /// Fails if the image cannot be read, written or pushed.
    pub fn push_images(&self, images: &[Image], name: &str) -> Result<String> {
        let reference = format!("{REGISTRY}/{name}");
        self.push(&self.archive(images)?.path, &reference).run().map(|()| reference)
    }

    /// Writes one image, or an index of several, as an OCI archive in the lab's directory.
    pub(crate) fn archive(&self, images: &[Image]) -> Result<ImageArchive> {
        let path = self.dir().join("images").join(uuid::Uuid::new_v4().to_string());
        let digest = shimwright_image::write(images, &path, "image", "1")?;
        Ok(ImageArchive { path, digest })
    }

    /// The command that pushes an OCI archive.
    pub fn push(&self, archive: &Path, reference: &str) -> Command {
        let mut source = OsString::from("oci-archive:");
        source.push(archive);
        let mut skopeo = self.sandbox.on_network("skopeo");
        skopeo.args(["--insecure-policy", "copy", "--quiet", "--all", "--dest-tls-verify=false"]);
        skopeo.arg(source).arg(format!("docker://{reference}"));
        skopeo
    }
}
