//! An installation of Kata, and the spec that it becomes.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use shimwright_api::Arch;

use crate::kata::class::{Class, NYDUS};
use crate::kata::flavours::{DistributionFile, Flavour};
use crate::kata::release::{Release, version_in_tag};
use crate::source::Source;

/// The image of the catalog's entry for Kata.
pub(crate) const CATALOG_IMAGE: &str = "quay.io/kata-containers/kata-deploy:4.4.0";
/// The label that kata-deploy gives a node once Kata is installed.
pub(crate) const READY_LABEL: &str = "katacontainers.io/kata-runtime";
/// What stands before an installation's name in the label that kata-deploy gives its nodes.
pub(crate) const INSTANCE_LABEL_PREFIX: &str = "kata-deploy.katacontainers.io/";
/// The folders that Kata's programs and configs expect under /opt/kata. Each gets its own link,
/// because /opt/kata itself may hold a file that containerd imports.
const LINKED_FOLDERS: [&str; 4] = ["bin", "libexec", "runtime-rs", "share"];

pub(crate) struct Kata {
    pub(crate) name: String,
    pub(crate) image: String,
    pub(crate) secret: Option<String>,
    pub(crate) classes: Vec<Class>,
    pub(crate) debug: bool,
    /// The release that the image holds, or is taken to hold.
    pub(crate) release: Release,
    /// Whether /opt/kata belongs to the installation that is imported, and so is taken over.
    /// Otherwise it may be another Kata's, or read-only, so the classes' configs are rewritten to
    /// name no path in it.
    pub(crate) owns_prefix: bool,
}

impl Kata {
    pub(crate) fn new(name: &str, image: String) -> Self {
        Self {
            release: Release::of_image(&image).unwrap_or(Release::NEWEST),
            name: name.to_owned(),
            image,
            secret: None,
            classes: Vec::new(),
            debug: false,
            owns_prefix: true,
        }
    }

    pub(crate) fn flavour(&self, name: &str) -> Option<&'static Flavour> {
        Flavour::named(name, self.release)
    }

    /// Whether the image is known to have the nydus snapshotter, as it has from 3.22.
    fn has_nydus(&self) -> bool {
        match Release::of_image(&self.image) {
            Some(release) => release >= Release::new(3, 22),
            None => !self.release.is_one_tree(),
        }
    }

    fn artifacts(&self) -> Vec<Value> {
        if self.release.is_one_tree() {
            return vec![
                json!({"image": self.image, "secretRef": self.secret, "from": "opt/kata-artifacts/opt/kata"}),
            ];
        }
        let arches =
            BTreeSet::from_iter(self.classes.iter().flat_map(|class| class.arches.iter().copied()));
        let for_arch = |arch: Arch| {
            let classes = self.classes.iter().filter(|class| class.arches.contains(&arch));
            let shims = BTreeSet::from_iter(classes.map(|class| class.flavour.name));
            json!({"arch": arch, "image": self.image, "secretRef": self.secret, "kataShims": shims, "from": "opt/kata"})
        };
        arches.into_iter().map(for_arch).collect()
    }

    pub(crate) fn spec(&self) -> Value {
        let nydus = format!("nydus-{:.50}", self.name).trim_end_matches('-').to_owned();
        let mut artifacts = self.artifacts();
        let mut files = Vec::new();
        for class in &self.classes {
            let mut config = class.config();
            config["kataConfig"] = json!(!self.owns_prefix);
            files.push(config);
            files.extend(class.drop_ins(self.debug));
        }
        let mut links = Vec::new();
        if self.owns_prefix && self.classes.iter().any(|class| !class.flavour.is_remote()) {
            for folder in LINKED_FOLDERS {
                files.push(json!({"path": format!("{folder}/.keep"), "content": ""}));
                links.push(
                    json!({"path": format!("/opt/kata/{folder}"), "target": folder, "adopt": true}),
                );
            }
        }
        let mut snapshotters = Vec::new();
        if self.classes.iter().any(Class::uses_nydus) {
            let (image, secret) = if self.has_nydus() {
                (self.image.as_str(), &self.secret)
            } else {
                (CATALOG_IMAGE, &None)
            };
            let socket = format!("/run/{nydus}/grpc.sock");
            let data = format!("/var/lib/{nydus}");
            let address = socket.as_str();
            let root = data.as_str();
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
            "version": version_in_tag(&self.image),
            "artifacts": artifacts,
            "files": files,
            "links": links,
            "snapshotters": snapshotters,
            "runtimeLogLevel": self.debug.then_some("debug"),
            "classes": Vec::from_iter(self.classes.iter().map(|class| class.spec(&nydus))),
        })
    }

    /// Adds notes on what a user could not guess from the source.
    pub(crate) fn add_notes(&self, source: &mut Source) {
        if Release::of_image(&self.image).is_none() {
            let layout = if self.release.is_one_tree() {
                "as one tree, as Kata did up to 3.31"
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
            .filter(|class| class.needs_more_than_kvm())
            .map(|class| class.name.as_str())
            .collect();
        if !unproven.is_empty() {
            source.note("", format_args!("no pod proves {}: give each a nodeSelector for its hardware, and drop `verify`, unless it is for peer pods", unproven.join(", ")));
        }
        for class in &self.classes {
            if let Some(image) = class.image_on_node() {
                source.note("", format_args!("{} goes only to nodes that have their own Secure Execution image at {image}", class.name));
            }
            let signs = class.signs_of_tee();
            if !signs.is_empty() {
                source.note(
                    "",
                    format_args!(
                        "{} goes only to nodes that have {}",
                        class.name,
                        signs.join(" and ")
                    ),
                );
            }
            for file in class.flavour.distribution_files(self.release) {
                let DistributionFile { key, on_ubuntu, on_centos } = file;
                source.note("", format_args!("{} goes only to nodes that have Ubuntu's {on_ubuntu}; for CentOS, write {on_centos} in its `requires` and for `{key}` in its drop-in", class.name));
            }
        }
        if self.classes.iter().any(|class| class.flavour.is_remote()) {
            source.note("", "peer pods need the cloud API adaptor, with its webhook off; see docs/guides/runtimes/kata-peer-pods.md");
        }
        if !self.has_nydus() && self.classes.iter().any(Class::uses_nydus) {
            source.note("", format_args!("the nydus snapshotter comes from {CATALOG_IMAGE}"));
        }
    }
}
