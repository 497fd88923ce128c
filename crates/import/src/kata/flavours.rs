//! Kata's shims: a hypervisor with its guest, under the Go or the Rust runtime.

use shimwright_api::Arch::{self, Amd64, Arm64, Ppc64le, S390x};

/// One of Kata's shims.
pub(crate) struct Flavour {
    pub(crate) name: &'static str,
    pub(crate) arches: &'static [Arch],
    /// The name of the shim's table under `hypervisor` in Kata's config.
    pub(crate) hypervisor: &'static str,
    /// A pod's memory overhead, in MiB.
    memory: u32,
    /// The tarballs of Kata's image that the shim needs besides its own, separated by spaces.
    parts: &'static str,
}

const fn flavour(
    name: &'static str,
    arches: &'static [Arch],
    hypervisor: &'static str,
    memory: u32,
    parts: &'static str,
) -> Flavour {
    Flavour { name, arches, hypervisor, memory, parts }
}

const QEMU: &str = "qemu virtiofsd kernel rootfs-image rootfs-initrd";
const CLH: &str = "cloud-hypervisor virtiofsd kernel rootfs-image rootfs-initrd";
const AZURE: &str = "cloud-hypervisor virtiofsd kernel rootfs-image-mariner";
const SE: &str = "qemu virtiofsd kernel rootfs-initrd-confidential boot-image-se";

#[rustfmt::skip]
pub(crate) const FLAVOURS: [Flavour; 26] = [
    flavour("qemu", &[Amd64, Arm64, Ppc64le, S390x], "qemu", 320, QEMU),
    flavour("qemu-runtime-rs", &[Amd64, Arm64, S390x], "qemu", 320, QEMU),
    flavour("clh", &[Amd64, Arm64], "clh", 130, CLH),
    flavour("clh-runtime-rs", &[Amd64, Arm64], "clh", 130, CLH),
    flavour("clh-azure", &[Amd64], "clh", 130, AZURE),
    flavour("clh-azure-runtime-rs", &[Amd64], "clh", 130, AZURE),
    flavour("openvmm-azure-runtime-rs", &[Amd64], "openvmm", 130, "openvmm virtiofsd kernel rootfs-image-mariner"),
    flavour("dragonball", &[Amd64, Arm64], "dragonball", 130, "virtiofsd kernel-dragonball-experimental rootfs-image rootfs-initrd"),
    flavour("fc", &[Amd64, Arm64], "firecracker", 130, "firecracker kernel rootfs-image rootfs-initrd"),
    flavour("qemu-coco-dev", &[Amd64, S390x], "qemu", 160, "qemu kernel rootfs-image-confidential"),
    flavour("qemu-coco-dev-runtime-rs", &[Amd64, Arm64, S390x], "qemu", 320, "qemu kernel rootfs-image rootfs-image-coco-extension"),
    flavour("qemu-snp", &[Amd64], "qemu", 2048, "qemu-snp-experimental kernel rootfs-image-confidential ovmf-sev"),
    flavour("qemu-snp-runtime-rs", &[Amd64], "qemu", 2048, "qemu-snp-experimental kernel rootfs-image rootfs-image-coco-extension ovmf-sev"),
    flavour("qemu-tdx", &[Amd64], "qemu", 2048, "qemu-tdx-experimental kernel rootfs-image-confidential ovmf-tdx"),
    flavour("qemu-tdx-runtime-rs", &[Amd64], "qemu", 2048, "qemu-tdx-experimental virtiofsd kernel rootfs-image rootfs-image-coco-extension ovmf-tdx"),
    flavour("qemu-se", &[S390x], "qemu", 1024, SE),
    flavour("qemu-se-runtime-rs", &[S390x], "qemu", 1024, SE),
    flavour("qemu-nvidia-cpu", &[Amd64, Arm64], "qemu", 320, "qemu virtiofsd kernel-nvidia-gpu rootfs-image-nvidia"),
    flavour("qemu-nvidia-cpu-runtime-rs", &[Amd64, Arm64], "qemu", 320, "qemu kernel-nvidia-gpu rootfs-image-nvidia"),
    flavour("qemu-nvidia-gpu", &[Amd64], "qemu", 10240, "qemu virtiofsd kernel-nvidia-gpu rootfs-image-nvidia-gpu ovmf"),
    flavour("qemu-nvidia-gpu-runtime-rs", &[Amd64], "qemu", 10240, "qemu kernel-nvidia-gpu rootfs-image-nvidia rootfs-image-nvidia-gpu-extension ovmf"),
    flavour("qemu-nvidia-gpu-snp", &[Amd64], "qemu", 10240, "qemu-snp-experimental kernel-nvidia-gpu rootfs-image-nvidia-gpu-confidential ovmf-sev"),
    flavour("qemu-nvidia-gpu-snp-runtime-rs", &[Amd64], "qemu", 10240, "qemu-snp-experimental kernel-nvidia-gpu rootfs-image-nvidia rootfs-image-nvidia-gpu-extension rootfs-image-coco-extension ovmf-sev"),
    flavour("qemu-nvidia-gpu-tdx", &[Amd64], "qemu", 10240, "qemu-tdx-experimental kernel-nvidia-gpu rootfs-image-nvidia-gpu-confidential ovmf-tdx"),
    flavour("qemu-nvidia-gpu-tdx-runtime-rs", &[Amd64], "qemu", 10240, "qemu-tdx-experimental kernel-nvidia-gpu rootfs-image-nvidia rootfs-image-nvidia-gpu-extension rootfs-image-coco-extension ovmf-tdx"),
    flavour("remote", &[Amd64, Ppc64le, S390x], "remote", 120, ""),
];

/// The shims that only Kata 3 has. Its image holds one tree of files, so they list no tarballs.
#[rustfmt::skip]
const RETIRED: [Flavour; 3] = [
    flavour("cloud-hypervisor", &[Amd64, Arm64], "cloud-hypervisor", 130, ""),
    flavour("stratovirt", &[Amd64, Arm64], "stratovirt", 130, ""),
    flavour("qemu-sev", &[Amd64], "qemu", 2048, ""),
];

/// A trusted execution environment: the hardware that a confidential guest needs.
#[derive(Clone, Copy)]
pub(crate) struct Tee {
    /// The word for it in a shim's name.
    word: &'static str,
    /// The label that Node Feature Discovery gives a node that has it.
    pub(crate) label: &'static str,
    /// The extended resource that counts its encryption keys.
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
    pub(crate) fn named(name: &str, in_kata_3: bool) -> Option<&'static Self> {
        let retired: &'static [Self] = if in_kata_3 { &RETIRED } else { &[] };
        FLAVOURS.iter().chain(retired).find(|flavour| flavour.name == name)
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
        self.tee().is_some() || self.name_has("coco") || self.name_has("sev") || self.is_remote()
    }

    pub(crate) fn overhead(&self) -> [(&'static str, String); 2] {
        [
            ("cpu", if self.memory >= 1024 { "1" } else { "250m" }.to_owned()),
            ("memory", format!("{}Mi", self.memory)),
        ]
    }

    /// The names of all the tarballs that the shim needs on `arch`.
    pub(crate) fn parts(&self, arch: Arch) -> Vec<&'static str> {
        let mut parts: Vec<_> = self.parts.split_whitespace().collect();
        if arch == Ppc64le {
            // POWER boots from the initrd alone.
            parts.retain(|part| *part != "rootfs-image");
        }
        parts.push(if self.is_rust() { "shim-v2-rust" } else { "shim-v2-go" });
        if arch == Arm64 && self.hypervisor == "qemu" {
            parts.push("ovmf");
        }
        parts
    }
}
