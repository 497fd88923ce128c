//! Kata's shims. Each is a hypervisor with its guest, under Kata's implementation in Go or in Rust.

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
pub(crate) static FLAVOURS: [Flavour; 26] = [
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

/// The shims whose architectures changed in 4.1, as they were before.
static BEFORE_4_1: [Flavour; 1] = [flavour("qemu-runtime-rs", &[Amd64, Arm64, S390x], "qemu", 320)];

/// The shims that came after the first release with tarballs, and the release that brought each.
const ADDED: [(&str, Release); 3] = [
    ("qemu-nvidia-cpu", Release::new(4, 0)),
    ("qemu-nvidia-cpu-runtime-rs", Release::new(4, 0)),
    ("openvmm-azure-runtime-rs", Release::new(4, 1)),
];

/// The shims that only releases with one tree of files have.
#[rustfmt::skip]
static RETIRED: [Flavour; 4] = [
    flavour("qemu-cca", &[Arm64], "qemu", 2048),
    flavour("cloud-hypervisor", &[Amd64, Arm64], "cloud-hypervisor", 130),
    flavour("stratovirt", &[Amd64, Arm64], "stratovirt", 130),
    flavour("qemu-sev", &[Amd64], "qemu", 2048),
];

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
        if ADDED.iter().any(|(added, since)| *added == name && release < *since) {
            return None;
        }
        let tables: [(bool, &'static [Self]); 3] = [
            (release.is_one_tree(), &RETIRED),
            (release < Release::new(4, 1), &BEFORE_4_1),
            (true, &FLAVOURS),
        ];
        let applying = tables.into_iter().filter(|(applies, _)| *applies);
        applying.flat_map(|(_, table)| table).find(|flavour| flavour.name == name)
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
        self.name_has("sev") || self.name_has("cca")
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
