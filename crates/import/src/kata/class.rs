//! One of Kata's classes, and the config files that it needs.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use shimwright_api::Arch;
use shimwright_containerd_config::tables;

use crate::kata::flavours::Flavour;
use crate::kata::release::Release;
use crate::source::literal;
use crate::toml_keys::set;

/// The name by which Kata's installers refer to the nydus snapshotter.
pub(super) const NYDUS: &str = "nydus";
/// The key of a QEMU guest's kernel in Kata's config.
const KERNEL: [&str; 3] = ["hypervisor", "qemu", "kernel"];

pub(crate) struct Class {
    pub(crate) flavour: &'static Flavour,
    release: Release,
    pub(crate) name: String,
    pub(crate) handler: Option<String>,
    pub(crate) aliases: Vec<String>,
    pub(crate) arches: Vec<Arch>,
    pub(crate) labels: BTreeMap<String, Value>,
    pub(crate) overhead: BTreeMap<String, Value>,
    pub(crate) tolerations: Value,
    pub(crate) snapshotter: Option<String>,
    pub(crate) guest_pull: bool,
    /// The settings for Kata's config that the importer derived. A node expands their variables.
    pub(crate) settings: toml::Table,
    /// The user's own drop-in file, which overrides `settings`.
    pub(crate) drop_in: Option<String>,
}

impl Class {
    pub(crate) fn new(flavour: &'static Flavour, release: Release, name: String) -> Self {
        let mut overhead =
            BTreeMap::from(flavour.overhead().map(|(key, amount)| (key.to_owned(), json!(amount))));
        if flavour.is_remote() {
            overhead.insert("kata.peerpods.io/vm".to_owned(), json!("1"));
        }
        let mut settings = toml::Table::new();
        for file in flavour.distribution_files(release) {
            set(
                &mut settings,
                &["hypervisor", flavour.hypervisor, file.key],
                file.on_ubuntu.into(),
            );
        }
        Self {
            flavour,
            release,
            name,
            handler: None,
            aliases: Vec::new(),
            arches: flavour.arches.to_vec(),
            labels: BTreeMap::new(),
            overhead,
            tolerations: Value::Null,
            snapshotter: flavour.pulls_in_guest().then(|| NYDUS.to_owned()),
            guest_pull: flavour.pulls_in_guest(),
            settings,
            drop_in: None,
        }
    }

    pub(crate) fn set(&mut self, path: &[&str], value: impl Into<toml::Value>) {
        set(&mut self.settings, path, value.into());
    }

    fn config_path(&self) -> String {
        format!("etc/{}/configuration.toml", self.name)
    }

    /// The class's copy of its shim's config. Kata reads the `config.d` beside its config, so each
    /// class has a folder of its own.
    pub(super) fn config(&self) -> Value {
        let source = self.flavour.config(self.release);
        json!({"path": self.config_path(), "copyFrom": source, "optional": true})
    }

    /// The files of the class's `config.d`.
    pub(super) fn drop_ins(&self, debug: bool) -> Vec<Value> {
        let flavour = self.flavour;
        let mut settings = self.settings.clone();
        if let Some(image) = self.image_on_node() {
            set(&mut settings, &KERNEL, image.into());
        }
        if debug {
            set(&mut settings, &["hypervisor", flavour.hypervisor, "enable_debug"], true.into());
            set(&mut settings, &["runtime", "enable_debug"], true.into());
        }
        // The settings of Kata's agent are part of a confidential guest's measurement. Changing
        // them would fail attestation, so such a guest keeps its own.
        if debug && !flavour.pulls_in_guest() {
            set(&mut settings, &["agent", "kata", "enable_debug"], true.into());
            set(&mut settings, &["agent", "kata", "debug_console_enabled"], true.into());
        }
        let mut files = Vec::new();
        let drop_ins = [
            ("20-imported", settings.to_string()),
            ("50-user-overrides", literal(self.drop_in.as_deref().unwrap_or_default())),
        ];
        for (name, text) in drop_ins {
            if !text.is_empty() {
                let path = format!("etc/{}/config.d/{name}.toml", self.name);
                files.push(json!({"path": path, "content": text}));
            }
        }
        files
    }

    /// The image for IBM Secure Execution that the node must have. `None` for any other shim, and
    /// if the user's drop-in names an image.
    pub(super) fn image_on_node(&self) -> Option<&'static str> {
        let drop_in = self.drop_in.as_deref().and_then(|text| text.parse::<toml::Table>().ok());
        let has_own = drop_in.is_some_and(|table| tables::get(&table, &KERNEL).is_some());
        if has_own || !self.flavour.is_secure_execution() {
            None
        } else if self.flavour.is_rust() {
            Some("/var/lib/kata-containers/kata-containers-se-runtime-rs.img")
        } else {
            Some("/var/lib/kata-containers/kata-containers-se.img")
        }
    }

    pub(crate) fn uses_snapshotter(&self, name: &str) -> bool {
        self.snapshotter.as_deref() == Some(name)
    }

    pub(super) fn uses_nydus(&self) -> bool {
        self.uses_snapshotter(NYDUS)
    }

    /// The class as a NodeRuntime has it. `nydus` is the name of the runtime's nydus snapshotter.
    pub(super) fn spec(&self, nydus: &str) -> Value {
        let flavour = self.flavour;
        let runtime = if flavour.is_rust() { "runtime-rs/" } else { "" };
        let mut devices = Vec::from_iter(self.image_on_node());
        devices.extend(flavour.distribution_files(self.release).iter().map(|file| file.on_ubuntu));
        if !flavour.is_remote() && !flavour.runs_on_mshv() {
            devices.push("/dev/kvm");
        }
        devices.extend_from_slice(self.signs_of_tee());
        let mut pod_annotations = vec!["io.katacontainers.*"];
        // In these releases kata-deploy also passes CDI's annotations to the confidential GPU shims.
        let passes_cdi = (Release::new(3, 23)..Release::new(3, 26)).contains(&self.release);
        if passes_cdi && flavour.has_gpu() && flavour.tee().is_some() {
            pod_annotations.push("cdi.k8s.io/*");
        }
        json!({
            "name": self.name,
            "handler": self.handler,
            "aliases": self.aliases,
            "adopt": true,
            "nodeSelector": {
                "matchLabels": self.labels,
                "matchExpressions": [{"key": "kubernetes.io/arch", "operator": "In", "values": self.arches}],
            },
            "requires": {
                "devices": devices,
                "anyDevice": flavour.runs_on_mshv().then_some(["/dev/kvm", "/dev/mshv"]),
                "programs": self.uses_snapshotter("erofs").then_some(["mkfs.erofs"]),
                "containerd": self.snapshotter.is_some().then_some(">=1.7"),
            },
            "shim": {"path": format!("{runtime}bin/containerd-shim-kata-v2"), "type": "io.containerd.kata.v2"},
            "configFile": self.config_path(),
            "overhead": self.overhead,
            "tolerations": self.tolerations,
            "privilegedWithoutHostDevices": true,
            "containerd": {
                "snapshotter": if self.uses_nydus() { Some(nydus) } else { self.snapshotter.as_deref() },
                "podAnnotations": pod_annotations,
                "containerAnnotations": ["io.kubernetes.container.terminationMessage*"],
            },
            "crio": {
                "options": self.guest_pull.then(|| json!({"runtime_pull_image": true})),
                "allowedAnnotations": flavour.is_remote().then_some(["io.kubernetes.cri-o.Devices"]),
            },
            // A probe Pod would rent a cloud machine, or need hardware or a thin pool that the node may lack.
            "verify": self.needs_more_than_kvm().then_some("Handler"),
        })
    }

    /// The paths that keep a confidential class off nodes without its hardware, if no label does.
    /// Adding the label instead would take the class from a cluster whose nodes do not have it.
    pub(super) fn signs_of_tee(&self) -> &'static [&'static str] {
        if self.has_hardware_label() { &[] } else { self.flavour.signs_of_tee(self.release) }
    }

    fn has_hardware_label(&self) -> bool {
        self.flavour.tee().is_some_and(|tee| self.labels.contains_key(tee.label))
    }

    pub(super) fn needs_more_than_kvm(&self) -> bool {
        let has_no_hardware_label = self.flavour.tee().is_some() && !self.has_hardware_label();
        self.flavour.is_remote()
            || self.flavour.has_gpu()
            || has_no_hardware_label
            || self.flavour.has_unlabelled_tee()
            // kata-deploy installs Firecracker by default, but leaves the thin pool that it needs
            // to the user.
            || self.flavour.name == "fc"
    }
}
