//! Kata's shims. Each is a hypervisor with its guest, under Kata's implementation in Go or in Rust.

use std::collections::BTreeSet;
use std::ops::Range;

use shimwright_api::Arch::{self, Amd64, Arm64, Ppc64le, S390x};

use crate::kata::release::Release;

/// One of Kata's shims.
pub(crate) struct Flavour {
    pub(crate) name: &'static str,
    pub(crate) arches: &'static [Arch],
    /// The name of the shim's table under `hypervisor` in Kata's config.
    pub(crate) hypervisor: &'static str,
    /// A pod's memory overhead, in MiB.
    memory: u32,
}

const fn flavour(
    name: &'static str,
    arches: &'static [Arch],
    hypervisor: &'static str,
    memory: u32,
) -> Flavour {
    Flavour { name, arches, hypervisor, memory }
}

/// The shims of [`Release::NEWEST`].
#[rustfmt::skip]
static FLAVOURS: [Flavour; 26] = [
    flavour("qemu", &[Amd64, Arm64, Ppc64le, S390x], "qemu", 320),
    flavour("qemu-runtime-rs", &[Amd64, Arm64, Ppc64le, S390x], "qemu", 320),
    flavour("clh", &[Amd64, Arm64], "clh", 130),
    flavour("clh-runtime-rs", &[Amd64, Arm64], "clh", 130),
    flavour("clh-azure", &[Amd64], "clh", 130),
    flavour("clh-azure-runtime-rs", &[Amd64], "clh", 130),
    flavour("openvmm-azure-runtime-rs", &[Amd64], "openvmm", 130),
    flavour("dragonball", &[Amd64, Arm64], "dragonball", 130),
    flavour("fc", &[Amd64, Arm64], "firecracker", 130),
    flavour("qemu-coco-dev", &[Amd64, S390x], "qemu", 160),
    flavour("qemu-coco-dev-runtime-rs", &[Amd64, Arm64, S390x], "qemu", 320),
    flavour("qemu-snp", &[Amd64], "qemu", 2048),
    flavour("qemu-snp-runtime-rs", &[Amd64], "qemu", 2048),
    flavour("qemu-tdx", &[Amd64], "qemu", 2048),
    flavour("qemu-tdx-runtime-rs", &[Amd64], "qemu", 2048),
    flavour("qemu-se", &[S390x], "qemu", 1024),
    flavour("qemu-se-runtime-rs", &[S390x], "qemu", 1024),
    flavour("qemu-nvidia-cpu", &[Amd64, Arm64], "qemu", 320),
    flavour("qemu-nvidia-cpu-runtime-rs", &[Amd64, Arm64], "qemu", 320),
    flavour("qemu-nvidia-gpu", &[Amd64], "qemu", 10240),
    flavour("qemu-nvidia-gpu-runtime-rs", &[Amd64], "qemu", 10240),
    flavour("qemu-nvidia-gpu-snp", &[Amd64], "qemu", 10240),
    flavour("qemu-nvidia-gpu-snp-runtime-rs", &[Amd64], "qemu", 10240),
    flavour("qemu-nvidia-gpu-tdx", &[Amd64], "qemu", 10240),
    flavour("qemu-nvidia-gpu-tdx-runtime-rs", &[Amd64], "qemu", 10240),
    flavour("remote", &[Amd64, Ppc64le, S390x], "remote", 120),
];

/// The releases of Kata 3 from the minor version `first` up to, and without, `end`.
const fn in_kata_3(first: u32, end: u32) -> Range<Release> {
    Release::new(3, first)..Release::new(3, end)
}

/// The shims that have gone, or had other architectures, each with the releases that had it so.
///
/// A shim counts only while the image has the files that its config names. kata-deploy lists some
/// for longer: `stratovirt` in 3.23 and 3.24, the GPU shims from 3.5 to 3.13, and `qemu-cca`, whose
/// QEMU no release has.
#[rustfmt::skip]
static EARLIER: [(Range<Release>, Flavour); 8] = [
    (in_kata_3(2, 19), flavour("qemu-sev", &[Amd64], "qemu", 2048)),
    (in_kata_3(3, 23), flavour("stratovirt", &[Amd64, Arm64], "stratovirt", 130)),
    (in_kata_3(3, 30), flavour("cloud-hypervisor", &[Amd64, Arm64], "cloud-hypervisor", 130)),
    (in_kata_3(2, 5), flavour("qemu-nvidia-gpu", &[Amd64], "qemu", 10240)),
    (in_kata_3(14, 29), flavour("qemu-nvidia-gpu", &[Amd64, Arm64], "qemu", 10240)),
    (in_kata_3(23, 29), flavour("qemu-coco-dev-runtime-rs", &[Amd64, S390x], "qemu", 320)),
    (in_kata_3(6, 26), flavour("qemu-runtime-rs", &[Amd64, S390x], "qemu", 320)),
    (Release::new(3, 26)..Release::new(4, 1), flavour("qemu-runtime-rs", &[Amd64, Arm64, S390x], "qemu", 320)),
];

/// The release that brought each of [`FLAVOURS`]. `qemu`, `clh` and `fc` are in every release.
const ADDED: [(&str, Release); 23] = [
    ("dragonball", Release::new(3, 0)),
    ("qemu-snp", Release::new(3, 2)),
    ("qemu-tdx", Release::new(3, 2)),
    ("qemu-se", Release::new(3, 3)),
    ("remote", Release::new(3, 3)),
    ("qemu-coco-dev", Release::new(3, 5)),
    ("qemu-runtime-rs", Release::new(3, 6)),
    ("qemu-nvidia-gpu", Release::new(3, 14)),
    ("qemu-nvidia-gpu-snp", Release::new(3, 14)),
    ("qemu-nvidia-gpu-tdx", Release::new(3, 14)),
    ("qemu-se-runtime-rs", Release::new(3, 15)),
    ("qemu-coco-dev-runtime-rs", Release::new(3, 23)),
    ("qemu-snp-runtime-rs", Release::new(3, 25)),
    ("qemu-tdx-runtime-rs", Release::new(3, 25)),
    ("clh-runtime-rs", Release::new(3, 30)),
    ("qemu-nvidia-gpu-runtime-rs", Release::new(3, 31)),
    ("qemu-nvidia-gpu-snp-runtime-rs", Release::new(3, 31)),
    ("qemu-nvidia-gpu-tdx-runtime-rs", Release::new(3, 31)),
    ("clh-azure", Release::new(3, 32)),
    ("clh-azure-runtime-rs", Release::new(3, 32)),
    ("qemu-nvidia-cpu", Release::new(4, 0)),
    ("qemu-nvidia-cpu-runtime-rs", Release::new(4, 0)),
    ("openvmm-azure-runtime-rs", Release::new(4, 1)),
];

/// A key of the hypervisor's config that names a file of the node's own distribution.
#[derive(Clone, Copy)]
pub(crate) struct DistributionFile {
    pub(crate) key: &'static str,
    pub(crate) on_ubuntu: &'static str,
    pub(crate) on_centos: &'static str,
}

const TDX_QEMU: DistributionFile = DistributionFile {
    key: "path",
    on_ubuntu: "/usr/bin/qemu-system-x86_64",
    on_centos: "/usr/libexec/qemu-kvm",
};
const TDX_FIRMWARE: DistributionFile = DistributionFile {
    key: "firmware",
    on_ubuntu: "/usr/share/ovmf/OVMF.fd",
    on_centos: "/usr/share/edk2/ovmf/OVMF.inteltdx.fd",
};

/// A trusted execution environment: the hardware that a confidential guest needs.
#[derive(Clone, Copy)]
pub(crate) struct Tee {
    /// The word for this hardware in a shim's name.
    word: &'static str,
    /// The label that Node Feature Discovery gives a node with this hardware.
    pub(crate) label: &'static str,
    /// The extended resource that counts the hardware's encryption keys.
    pub(crate) key_resource: Option<&'static str>,
}

const TEES: [Tee; 3] = [
    Tee {
        word: "snp",
        label: "amd.feature.node.kubernetes.io/snp",
        key_resource: Some("sev-snp.amd.com/esids"),
    },
    Tee {
        word: "tdx",
        label: "intel.feature.node.kubernetes.io/tdx",
        key_resource: Some("tdx.intel.com/keys"),
    },
    Tee {
        word: "se",
        label: "feature.node.kubernetes.io/cpu-security.se.enabled",
        key_resource: None,
    },
];

impl Flavour {
    /// The shim as `release` has it.
    pub(crate) fn named(name: &str, release: Release) -> Option<&'static Self> {
        for (releases, flavour) in &EARLIER {
            if flavour.name == name && releases.contains(&release) {
                return Some(flavour);
            }
        }
        if ADDED.iter().any(|(added, since)| *added == name && release < *since) {
            return None;
        }
        FLAVOURS.iter().find(|flavour| flavour.name == name)
    }

    /// The name of each shim that any release has.
    pub(crate) fn all_names() -> BTreeSet<&'static str> {
        let earlier = EARLIER.iter().map(|(_, flavour)| flavour);
        FLAVOURS.iter().chain(earlier).map(|flavour| flavour.name).collect()
    }

    /// The shims that kata-deploy of `release` installs unless it is told which.
    pub(crate) fn usual_names(release: Release) -> BTreeSet<&'static str> {
        let mut names = Self::all_names();
        names.retain(|name| Self::named(name, release).is_some_and(|shim| !shim.is_remote()));
        names
    }

    /// The architectures that the chart of `release` gives the shim unless it is told which.
    pub(crate) fn usual_arches(&self, release: Release) -> &'static [Arch] {
        let is_qemu_or_remote = self.hypervisor == "qemu" || self.is_remote();
        if release >= Release::new(3, 29) && !is_qemu_or_remote { &[Amd64] } else { self.arches }
    }

    /// The keys for which the shim's config in `release` has only a placeholder. kata-deploy fills
    /// those in on each node.
    pub(crate) fn distribution_files(&self, release: Release) -> Vec<DistributionFile> {
        let (qemu, firmware) = match self.name {
            "qemu-tdx" => (in_kata_3(5, 27), in_kata_3(5, 14)),
            "qemu-nvidia-gpu-tdx" => (in_kata_3(5, 19), in_kata_3(5, 14)),
            _ => return Vec::new(),
        };
        let files = [(qemu, TDX_QEMU), (firmware, TDX_FIRMWARE)].into_iter();
        files.filter(|(releases, _)| releases.contains(&release)).map(|(_, file)| file).collect()
    }

    /// Where the shim's config is among Kata's files.
    pub(crate) fn config(&self, release: Release) -> String {
        let has_own_folder = self.is_rust() && release >= Release::new(3, 3);
        let folder = if has_own_folder { "runtime-rs/" } else { "" };
        format!("share/defaults/kata-containers/{folder}configuration-{}.toml", self.name)
    }

    pub(crate) fn is_secure_execution(&self) -> bool {
        self.name_has("se")
    }

    /// Whether the shim needs confidential hardware for which no node label is known.
    pub(crate) fn has_unlabelled_tee(&self) -> bool {
        self.name_has("sev")
    }

    /// The paths without which the shim of `release` starts no confidential guest. A node may have
    /// them with the feature switched off, so they only rule nodes out.
    pub(crate) fn signs_of_tee(&self, release: Release) -> &'static [&'static str] {
        // QEMU opens /dev/sev, and Kata reads the parameters of KVM.
        if self.name_has("snp") {
            &["/dev/sev", "/sys/module/kvm_amd/parameters/sev_snp"]
        } else if self.name_has("sev") {
            &["/dev/sev"]
        } else if self.name_has("tdx") && release >= Release::new(3, 4) {
            // Earlier releases look for one of several folders under /sys/firmware instead.
            &["/sys/module/kvm_intel/parameters/tdx"]
        } else {
            &[]
        }
    }

    /// Whether the shim's hypervisor can run on Microsoft's hypervisor, through `/dev/mshv`, as
    /// well as on KVM.
    pub(crate) fn runs_on_mshv(&self) -> bool {
        ["clh", "cloud-hypervisor", "openvmm"].contains(&self.hypervisor)
    }

    fn name_has(&self, word: &str) -> bool {
        self.name.split('-').any(|part| part == word)
    }

    pub(crate) fn is_rust(&self) -> bool {
        self.name_has("rs") || ["dragonball", "cloud-hypervisor"].contains(&self.name)
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.name == "remote"
    }

    pub(crate) fn has_gpu(&self) -> bool {
        self.name_has("gpu")
    }

    pub(crate) fn tee(&self) -> Option<Tee> {
        TEES.into_iter().find(|tee| self.name_has(tee.word))
    }

    pub(crate) fn pulls_in_guest(&self) -> bool {
        self.tee().is_some()
            || self.name_has("coco")
            || self.has_unlabelled_tee()
            || self.is_remote()
    }

    pub(crate) fn overhead(&self) -> [(&'static str, String); 2] {
        [
            ("cpu", if self.memory >= 1024 { "1" } else { "250m" }.to_owned()),
            ("memory", format!("{}Mi", self.memory)),
        ]
    }
}
