//! The layout of Kata 4.1 on x86: its components, what each shim needs, and what each config names.

use serde_json::json;

/// An archive's members. `a -> b` is a link.
type Members = &'static [&'static str];

/// Each component and its members, which are under `./opt/kata`.
pub(crate) const COMPONENTS: &[(&str, Members)] = &[
    (
        "shim-v2-go",
        &[
            "bin/containerd-shim-kata-v2",
            "bin/kata-runtime",
            "share/defaults/kata-containers/configuration.toml -> configuration-qemu.toml",
            "share/defaults/kata-containers/configuration-clh.toml",
            "share/defaults/kata-containers/configuration-fc.toml",
            "share/defaults/kata-containers/configuration-qemu.toml",
            "share/defaults/kata-containers/configuration-qemu-coco-dev.toml",
            "share/defaults/kata-containers/configuration-qemu-snp.toml",
            "share/defaults/kata-containers/configuration-qemu-tdx.toml",
            "share/defaults/kata-containers/configuration-remote.toml",
        ],
    ),
    (
        "shim-v2-rust",
        &[
            "runtime-rs/bin/containerd-shim-kata-v2",
            "share/defaults/kata-containers/runtime-rs/configuration-clh-runtime-rs.toml",
            "share/defaults/kata-containers/runtime-rs/configuration-dragonball.toml",
            "share/defaults/kata-containers/runtime-rs/configuration-qemu-nvidia-gpu-runtime-rs.toml",
            "share/defaults/kata-containers/runtime-rs/configuration-qemu-nvidia-gpu-snp-runtime-rs.toml",
            "share/defaults/kata-containers/runtime-rs/configuration-qemu-nvidia-gpu-tdx-runtime-rs.toml",
            "share/defaults/kata-containers/runtime-rs/configuration-qemu-runtime-rs.toml",
        ],
    ),
    ("qemu", &["bin/qemu-system-x86_64", "share/kata-qemu/qemu/bios-256k.bin"]),
    (
        "qemu-no-shared-fs",
        &["bin/qemu-system-x86_64-no-shared-fs", "share/kata-qemu-no-shared-fs/qemu/bios-256k.bin"],
    ),
    ("qemu-snp-experimental", &["bin/qemu-system-x86_64-snp-experimental"]),
    ("qemu-tdx-experimental", &["bin/qemu-system-x86_64-tdx-experimental"]),
    ("cloud-hypervisor", &["bin/cloud-hypervisor"]),
    ("firecracker", &["bin/firecracker", "bin/jailer"]),
    ("virtiofsd", &["libexec/virtiofsd"]),
    ("ovmf", &["share/ovmf/OVMF.fd"]),
    ("ovmf-sev", &["share/ovmf/AMDSEV.fd"]),
    ("ovmf-tdx", &["share/ovmf/OVMF.inteltdx.fd"]),
    (
        "kernel",
        &[
            "share/kata-containers/vmlinux-1",
            "share/kata-containers/vmlinux.container -> vmlinux-1",
            "share/kata-containers/vmlinuz.container",
        ],
    ),
    ("kernel-debug", &["share/kata-containers/vmlinux-debug.container"]),
    (
        "kernel-dragonball-experimental",
        &["share/kata-containers/vmlinux-dragonball-experimental.container"],
    ),
    ("kernel-nvidia-gpu", &["share/kata-containers/vmlinuz-nvidia-gpu.container"]),
    (
        "rootfs-image",
        &[
            "share/kata-containers/kata-1.image",
            "share/kata-containers/kata-containers.img -> kata-1.image",
        ],
    ),
    ("rootfs-initrd", &["share/kata-containers/kata-containers-initrd.img"]),
    ("rootfs-image-confidential", &["share/kata-containers/kata-containers-confidential.img"]),
    ("rootfs-image-coco-extension", &["share/kata-containers/kata-containers-coco-extension.img"]),
    ("rootfs-image-nvidia", &["share/kata-containers/kata-containers-nvidia.img"]),
    (
        "rootfs-image-nvidia-gpu-extension",
        &["share/kata-containers/kata-containers-nvidia-gpu-extension.img"],
    ),
    ("nydus", &["libexec/nydusd"]),
];

/// Each shim and its components.
#[rustfmt::skip]
const SHIMS: &[(&str, &str)] = &[
    ("qemu", "shim-v2-go qemu virtiofsd nydus kernel kernel-debug rootfs-image rootfs-initrd"),
    ("qemu-runtime-rs", "shim-v2-rust qemu virtiofsd nydus kernel kernel-debug rootfs-image rootfs-initrd"),
    ("clh", "shim-v2-go cloud-hypervisor virtiofsd nydus kernel kernel-debug rootfs-image rootfs-initrd"),
    ("clh-runtime-rs", "shim-v2-rust cloud-hypervisor virtiofsd nydus kernel kernel-debug rootfs-image rootfs-initrd"),
    ("dragonball", "shim-v2-rust virtiofsd nydus kernel-dragonball-experimental rootfs-image rootfs-initrd"),
    ("fc", "shim-v2-go firecracker kernel kernel-debug rootfs-image rootfs-initrd"),
    ("qemu-snp", "shim-v2-go qemu kernel rootfs-image-confidential ovmf-sev"),
    ("qemu-tdx", "shim-v2-go qemu kernel rootfs-image-confidential ovmf-tdx"),
    ("qemu-coco-dev", "shim-v2-go qemu kernel kernel-debug rootfs-image-confidential"),
    ("qemu-nvidia-gpu-runtime-rs", "shim-v2-rust qemu-no-shared-fs kernel-nvidia-gpu rootfs-image-nvidia rootfs-image-nvidia-gpu-extension ovmf"),
    ("qemu-nvidia-gpu-snp-runtime-rs", "shim-v2-rust qemu-snp-experimental kernel-nvidia-gpu rootfs-image-nvidia rootfs-image-nvidia-gpu-extension rootfs-image-coco-extension ovmf-sev"),
    ("qemu-nvidia-gpu-tdx-runtime-rs", "shim-v2-rust qemu-tdx-experimental kernel-nvidia-gpu rootfs-image-nvidia rootfs-image-nvidia-gpu-extension rootfs-image-coco-extension ovmf-tdx"),
    ("remote", "shim-v2-go"),
];

/// The text of `shim-components.json`. The lab gives arm64 the same components as x86.
pub(crate) fn shim_components() -> String {
    let mut shims = json!({});
    for (shim, components) in SHIMS {
        let components = Vec::from_iter(components.split(' '));
        shims[*shim] = json!({"x86_64": components, "aarch64": components});
    }
    json!({"shims": shims}).to_string()
}

/// The members of the release's tarball, which has the Rust shim and no Firecracker.
pub(crate) fn release_members() -> Vec<&'static str> {
    let mut members = vec!["VERSION", "versions.yaml"];
    for (component, own) in COMPONENTS {
        if !["shim-v2-go", "firecracker", "rootfs-image-confidential"].contains(component) {
            members.extend(*own);
        }
    }
    members
}

/// The paths in the config with this file name, as TOML. `None` for a file that names none.
pub(crate) fn config(file: &str) -> Option<String> {
    let shim = file.strip_prefix("configuration-")?.strip_suffix(".toml")?;
    let path = |key: &str, path: &str| format!("{key} = \"/opt/kata/{path}\"\n");
    let guest = |kernel: &str, image: &str| {
        path("kernel", &format!("share/kata-containers/{kernel}.container"))
            + &path("image", &format!("share/kata-containers/{image}.img"))
    };
    let sharing = |kind: &str| {
        format!("shared_fs = \"{kind}\"\n") + &path("virtio_fs_daemon", "libexec/virtiofsd")
    };
    let usual = guest("vmlinux", "kata-containers");
    let qemu = path("path", "bin/qemu-system-x86_64");
    let confidential = guest("vmlinuz", "kata-containers-confidential") + &sharing("none");
    let extension = |name: &str| {
        "[[hypervisor.qemu.guest_extension_images]]\n".to_owned()
            + &path("path", &format!("share/kata-containers/kata-containers-{name}-extension.img"))
    };
    let with_gpu = |variant: &str, firmware: &str| {
        [
            path("path", &format!("bin/qemu-system-x86_64-{variant}")),
            guest("vmlinuz-nvidia-gpu", "kata-containers-nvidia"),
            path("firmware", &format!("share/ovmf/{firmware}.fd")),
            sharing("none"),
            extension("nvidia-gpu"),
        ]
        .concat()
    };
    let (hypervisor, lines) = match shim.trim_end_matches("-runtime-rs") {
        "qemu" => ("qemu", vec![qemu, usual, sharing("virtio-fs")]),
        "clh" => ("clh", vec![path("path", "bin/cloud-hypervisor"), usual, sharing("virtio-fs")]),
        "dragonball" => {
            ("dragonball", vec![guest("vmlinux-dragonball-experimental", "kata-containers")])
        }
        "fc" => (
            "firecracker",
            vec![path("path", "bin/firecracker"), path("jailer_path", "bin/jailer"), usual],
        ),
        "qemu-coco-dev" => ("qemu", vec![qemu, confidential]),
        "qemu-snp" => ("qemu", vec![qemu, confidential, path("firmware", "share/ovmf/AMDSEV.fd")]),
        "qemu-tdx" => {
            ("qemu", vec![qemu, confidential, path("firmware", "share/ovmf/OVMF.inteltdx.fd")])
        }
        "qemu-nvidia-gpu" => ("qemu", vec![with_gpu("no-shared-fs", "OVMF")]),
        "qemu-nvidia-gpu-snp" => {
            ("qemu", vec![with_gpu("snp-experimental", "AMDSEV"), extension("coco")])
        }
        "qemu-nvidia-gpu-tdx" => {
            ("qemu", vec![with_gpu("tdx-experimental", "OVMF.inteltdx"), extension("coco")])
        }
        _ => return None,
    };
    Some(format!("[hypervisor.{hypervisor}]\n{}", lines.concat()))
}
