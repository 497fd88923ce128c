//! An installation of Kata, whichever installer described it, and the spec that it comes to.

mod flavours;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use shimwright_api::Arch;

pub(crate) use self::flavours::{FLAVOURS, Flavour};
use crate::source::literal;

/// The catalog's.
pub(crate) const IMAGE: &str = "quay.io/kata-containers/kata-deploy:4.4.0";
pub(crate) const READY_LABEL: &str = "katacontainers.io/kata-runtime";
const NYDUS: &str = "nydus";
/// Kata's programs and configs name these under /opt/kata. That itself may hold a file that
/// containerd imports, so it stays.
const FOLDERS: [&str; 4] = ["bin", "libexec", "runtime-rs", "share"];

pub(crate) struct Kata {
    pub(crate) name: String,
    pub(crate) image: String,
    pub(crate) secret: Option<String>,
    pub(crate) classes: Vec<Class>,
    pub(crate) debug: bool,
    /// Its payload is one tree, where a later one holds a tarball for each part.
    pub(crate) is_one_tree: bool,
    /// Whether /opt/kata is the old installer's, and not that of another installation.
    pub(crate) owns_prefix: bool,
}

pub(crate) struct Class {
    pub(crate) flavour: &'static Flavour,
    pub(crate) name: String,
    pub(crate) handler: Option<String>,
    pub(crate) aliases: Vec<String>,
    pub(crate) arches: Vec<Arch>,
    pub(crate) labels: BTreeMap<String, Value>,
    pub(crate) overhead: BTreeMap<String, Value>,
    pub(crate) tolerations: Value,
    pub(crate) snapshotter: Option<String>,
    pub(crate) guest_pull: bool,
    /// Settings of Kata's own.
    pub(crate) settings: toml::Table,
    /// The user's, which go over those.
    pub(crate) drop_in: Option<String>,
}

impl Class {
    pub(crate) fn new(flavour: &'static Flavour, name: String) -> Self {
        let mut overhead =
            BTreeMap::from(flavour.overhead().map(|(key, it)| (key.to_owned(), json!(it))));
        overhead
            .extend(flavour.is_remote().then(|| ("kata.peerpods.io/vm".to_owned(), json!("1"))));
        Self {
            flavour,
            name,
            handler: None,
            aliases: Vec::new(),
            arches: flavour.arches.to_vec(),
            labels: BTreeMap::new(),
            overhead,
            tolerations: Value::Null,
            snapshotter: flavour.pulls_in_guest().then(|| NYDUS.to_owned()),
            guest_pull: flavour.pulls_in_guest(),
            settings: toml::Table::new(),
            drop_in: None,
        }
    }

    pub(crate) fn set(&mut self, path: &[&str], value: impl Into<toml::Value>) {
        set(&mut self.settings, path, value.into());
    }

    fn config(&self) -> String {
        format!("etc/{}/configuration.toml", self.name)
    }

    /// Kata reads the config.d beside its config, so each class has a folder.
    fn files(&self, debug: bool) -> Vec<Value> {
        let (flavour, mut settings) = (self.flavour, self.settings.clone());
        if debug {
            set(&mut settings, &["hypervisor", flavour.hypervisor, "enable_debug"], true.into());
            set(&mut settings, &["runtime", "enable_debug"], true.into());
        }
        // A confidential guest's settings are measured.
        for key in ["enable_debug", "debug_console_enabled"]
            .into_iter()
            .filter(|_| debug && !flavour.pulls_in_guest())
        {
            set(&mut settings, &["agent", "kata", key], true.into());
        }
        let runtime = if flavour.is_rust() { "runtime-rs/" } else { "" };
        let source =
            format!("share/defaults/kata-containers/{runtime}configuration-{}.toml", flavour.name);
        let drop_ins = [
            ("20-imported", settings.to_string()),
            ("50-user-overrides", self.drop_in.clone().unwrap_or_default()),
        ];
        let drop_ins = drop_ins.into_iter().filter(|it| !it.1.is_empty());
        let write = |(name, text): (&str, String)| json!({"path": format!("etc/{}/config.d/{name}.toml", self.name), "content": literal(&text)});
        std::iter::once(json!({"path": self.config(), "copyFrom": source, "optional": true}))
            .chain(drop_ins.map(write))
            .collect()
    }

    fn uses_nydus(&self) -> bool {
        self.snapshotter.as_deref() == Some(NYDUS)
    }

    fn spec(&self, nydus: &str) -> Value {
        let flavour = self.flavour;
        let runtime = if flavour.is_rust() { "runtime-rs/" } else { "" };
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
                "devices": (!flavour.is_remote()).then_some(["/dev/kvm"]),
                "containerd": self.snapshotter.as_ref().map(|_| ">=1.7"),
            },
            "shim": {"path": format!("{runtime}bin/containerd-shim-kata-v2"), "type": "io.containerd.kata.v2"},
            "configFile": self.config(),
            "overhead": self.overhead,
            "tolerations": self.tolerations,
            "privilegedWithoutHostDevices": true,
            "containerd": {
                "snapshotter": if self.uses_nydus() { Some(nydus) } else { self.snapshotter.as_deref() },
                "podAnnotations": ["io.katacontainers.*"],
                "containerAnnotations": ["io.kubernetes.container.terminationMessage*"],
            },
            "crio": {
                "options": self.guest_pull.then(|| json!({"runtime_pull_image": true})),
                "allowedAnnotations": flavour.is_remote().then_some(["io.kubernetes.cri-o.Devices"]),
            },
            // A probe would rent a machine, or need what its node may not have been given yet.
            "verify": self.needs_more_than_kvm().then_some("Handler"),
        })
    }

    fn needs_more_than_kvm(&self) -> bool {
        let has_no_hardware_label =
            self.flavour.tee().is_some_and(|it| !self.labels.contains_key(it.0));
        self.flavour.is_remote()
            || self.flavour.has_gpu()
            || has_no_hardware_label
            || self.flavour.name == "qemu-sev"
    }
}

fn set(table: &mut toml::Table, path: &[&str], value: toml::Value) {
    match path {
        [] => {}
        [key] => drop(table.insert((*key).to_owned(), value)),
        [key, rest @ ..] => {
            if let toml::Value::Table(inner) =
                table.entry(*key).or_insert(toml::Table::new().into())
            {
                set(inner, rest, value);
            }
        }
    }
}

pub(crate) fn major_of(image: &str) -> Option<u32> {
    let (_, tag) = image.split('@').next()?.rsplit('/').next()?.split_once(':')?;
    tag.trim_start_matches('v').split_once('.')?.0.parse().ok()
}

impl Kata {
    pub(crate) fn new(name: &str, image: String) -> Self {
        Self {
            is_one_tree: major_of(&image).is_some_and(|it| it < 4),
            name: name.to_owned(),
            image,
            secret: None,
            classes: Vec::new(),
            debug: false,
            owns_prefix: true,
        }
    }

    pub(crate) fn flavour(&self, name: &str) -> Option<&'static Flavour> {
        Flavour::named(name, self.is_one_tree)
    }

    fn artifacts(&self) -> Vec<Value> {
        let arches =
            BTreeSet::from_iter(self.classes.iter().flat_map(|it| it.arches.iter().copied()));
        let for_arch = |arch: Arch| {
            let classes = self.classes.iter().filter(|it| it.arches.contains(&arch));
            let parts = BTreeSet::from_iter(classes.flat_map(|it| it.flavour.parts(arch)));
            let unpack: Vec<_> =
                parts.iter().map(|it| format!("**/kata-static-{it}.tar.zst")).collect();
            json!({"arch": arch, "image": self.image, "secretRef": self.secret, "unpack": unpack, "from": "opt/kata"})
        };
        match self.is_one_tree {
            true => vec![
                json!({"image": self.image, "secretRef": self.secret, "from": "opt/kata-artifacts/opt/kata"}),
            ],
            false => arches.into_iter().map(for_arch).collect(),
        }
    }

    pub(crate) fn spec(&self) -> Value {
        let (nydus, mut artifacts) =
            (format!("nydus-{:.50}", self.name).trim_end_matches('-').to_owned(), self.artifacts());
        let mut files: Vec<_> = self.classes.iter().flat_map(|it| it.files(self.debug)).collect();
        let (mut links, mut snapshotters) = (Vec::new(), Vec::new());
        for folder in
            FOLDERS.into_iter().filter(|_| self.classes.iter().any(|it| !it.flavour.is_remote()))
        {
            files.push(json!({"path": format!("{folder}/.keep"), "content": ""}));
            links.push(json!({"path": format!("/opt/kata/{folder}"), "target": folder, "adopt": self.owns_prefix}));
        }
        if self.classes.iter().any(Class::uses_nydus) {
            let (image, secret) =
                if self.is_one_tree { (IMAGE, &None) } else { (self.image.as_str(), &self.secret) };
            let (socket, data) = (format!("/run/{nydus}/grpc.sock"), format!("/var/lib/{nydus}"));
            let (address, root) = (socket.as_str(), data.as_str());
            let config = toml::toml! {
                version = 1
                root = root
                address = address
                daemon_mode = "none"
                daemon.fs_driver = "proxy"
                snapshot.enable_kata_volume = true
                snapshot.nydus_overlayfs_path = "$(root)/nydus/nydus-overlayfs"
            };
            artifacts.push(json!({"image": image, "secretRef": secret, "from": "opt/kata-artifacts/nydus-snapshotter", "to": NYDUS}));
            files.push(json!({"path": "nydus/config.toml", "content": config.to_string()}));
            let command = [
                "nydus/containerd-nydus-grpc",
                "--config",
                "$(root)/nydus/config.toml",
                "--log-to-stdout",
            ];
            snapshotters.push(
                json!({"name": nydus, "command": command, "socket": socket, "dataDirectory": data}),
            );
        }
        json!({
            "artifacts": artifacts,
            "files": files,
            "links": links,
            "snapshotters": snapshotters,
            "runtimeLogLevel": self.debug.then_some("debug"),
            "classes": Vec::from_iter(self.classes.iter().map(|it| it.spec(&nydus))),
        })
    }

    /// Says what a user could not guess from the source.
    pub(crate) fn remark(&self, source: &mut crate::source::Source) {
        if major_of(&self.image).is_none() {
            let layout = if self.is_one_tree {
                "as one tree, as Kata 3 does"
            } else {
                "as tarballs, as Kata 4 does"
            };
            source.note(
                "",
                format_args!(
                    "{} shows no version, and is taken to hold its files {layout}",
                    self.image
                ),
            );
        }
        let unproven: Vec<_> = self
            .classes
            .iter()
            .filter(|it| it.needs_more_than_kvm())
            .map(|it| it.name.as_str())
            .collect();
        if !unproven.is_empty() {
            source.note("", format_args!("no pod proves {}: give each a nodeSelector for its hardware, and drop `verify`, unless it is for peer pods", unproven.join(", ")));
        }
        if self.classes.iter().any(|it| it.flavour.is_remote()) {
            source.note("", "peer pods need the cloud API adaptor, with its webhook off; see docs/runtimes/kata-peer-pods.md");
        }
        if self.is_one_tree && self.classes.iter().any(Class::uses_nydus) {
            source.note("", format_args!("the nydus snapshotter comes from {IMAGE}"));
        }
    }
}
