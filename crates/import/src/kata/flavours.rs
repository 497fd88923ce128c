//! Kata's shims: a hypervisor with its guest, under the Go or the Rust runtime.

use shimwright_api::Arch::{self, Amd64, Arm64, Ppc64le, S390x};

pub(crate) struct Flavour {
    pub(crate) name: &'static str,
    pub(crate) arches: &'static [Arch],
    /// Its table under `hypervisor` in Kata's config.
    pub(crate) hypervisor: &'static str,
    /// The overhead in MiB.
    memory: u32,
    /// The payload's tarballs that it needs, beside its shim's.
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

/// Those that only Kata 3 has, whose payload is one tree.
#[rustfmt::skip]
const RETIRED: [Flavour; 3] = [
    flavour("cloud-hypervisor", &[Amd64, Arm64], "cloud-hypervisor", 130, ""),
    flavour("stratovirt", &[Amd64, Arm64], "stratovirt", 130, ""),
    flavour("qemu-sev", &[Amd64], "qemu", 2048, ""),
];

/// For each kind of hardware: Node Feature Discovery's label, and the resource that counts its keys.
const TEES: [(&str, &str, Option<&str>); 3] = [
    ("snp", "amd.feature.node.kubernetes.io/snp", Some("sev-snp.amd.com/esids")),
    ("tdx", "intel.feature.node.kubernetes.io/tdx", Some("tdx.intel.com/keys")),
    ("se", "feature.node.kubernetes.io/cpu-security.se.enabled", None),
];

impl Flavour {
    pub(crate) fn named(name: &str, in_kata_3: bool) -> Option<&'static Self> {
        let retired: &'static [Self] = if in_kata_3 { &RETIRED } else { &[] };
        FLAVOURS.iter().chain(retired).find(|it| it.name == name)
    }

    fn has(&self, word: &str) -> bool {
        self.name.split('-').any(|it| it == word)
    }

    pub(crate) fn is_rust(&self) -> bool {
        self.has("rs") || ["dragonball", "cloud-hypervisor"].contains(&self.name)
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.name == "remote"
    }

    pub(crate) fn has_gpu(&self) -> bool {
        self.has("gpu")
    }

    pub(crate) fn tee(&self) -> Option<(&'static str, Option<&'static str>)> {
        TEES.into_iter().find(|it| self.has(it.0)).map(|it| (it.1, it.2))
    }

    pub(crate) fn pulls_in_guest(&self) -> bool {
        self.tee().is_some() || self.has("coco") || self.has("sev") || self.is_remote()
    }

    pub(crate) fn overhead(&self) -> [(&'static str, String); 2] {
        [
            ("cpu", if self.memory >= 1024 { "1" } else { "250m" }.to_owned()),
            ("memory", format!("{}Mi", self.memory)),
        ]
    }

    pub(crate) fn parts(&self, arch: Arch) -> impl Iterator<Item = &'static str> {
        let shim = if self.is_rust() { "shim-v2-rust" } else { "shim-v2-go" };
        let firmware = (arch == Arm64 && self.hypervisor == "qemu").then_some("ovmf");
        // POWER boots from the initrd alone.
        let parts = self
            .parts
            .split_whitespace()
            .filter(move |it| arch != Ppc64le || *it != "rootfs-image");
        parts.chain([shim]).chain(firmware)
    }
}
