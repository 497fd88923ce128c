//! Artifacts that are laid out as their upstream projects publish them. The runc shim stands in for
//! each shim, and a line of text for each file that a shim would run.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use shimwright_image::{ARCHITECTURE, Image};
use shimwright_lab::{Containerd, Lab, Run};

use crate::{Result, kata_layout};

/// Makes a tar archive of these members, under `folder`. The extension of `name` chooses the
/// compression.
fn tarball(lab: &Lab, name: &str, folder: &str, members: &[&str]) -> Result<Vec<u8>> {
    let scratch = tempfile::tempdir()?;
    let top = scratch.path().join("top");
    let archive = scratch.path().join(name);
    for member in members {
        let (member, target) = member.split_once(" -> ").unwrap_or((member, ""));
        let path = top.join(folder).join(member);
        std::fs::create_dir_all(path.parent().unwrap())?;
        let file = path.file_name().unwrap().to_string_lossy();
        if !target.is_empty() {
            symlink(target, &path)?;
            continue;
        }
        let is_shim = file.starts_with("containerd-shim-") && !file.contains('.');
        let text = kata_layout::config(&file).unwrap_or_else(|| format!("# {file}\n"));
        std::fs::write(
            &path,
            if is_shim { lab.runc_shim(Containerd::V1_7)? } else { text.into() },
        )?;
        std::fs::set_permissions(
            &path,
            PermissionsExt::from_mode(if file.contains('.') { 0o644 } else { 0o755 }),
        )?;
    }
    Command::new("tar").arg("-caf").arg(&archive).arg("-C").arg(top).arg(".").run()?;
    Ok(std::fs::read(archive)?)
}

/// The content that the lab serves in place of a catalog entry's URL.
pub(crate) fn download(lab: &Lab, url: &str) -> Result<Vec<u8>> {
    let name = url.rsplit('/').next().unwrap_or_default();
    let is = |start| name.starts_with(start);
    match () {
        () if is("crun-") => Ok(lab.crun()?),
        () if is("kata-static-") => tarball(lab, name, "opt/kata", &kata_layout::release_members()),
        () if is("gvisor.") => {
            tarball(lab, name, "", &["runsc", "containerd-shim-runsc-v1", "gvisor-bin/sidecar"])
        }
        () if is("containerd-shim-spin-") => tarball(lab, name, "", &["containerd-shim-spin-v2"]),
        () if is("containerd-shim-wasmtime-") => {
            tarball(lab, name, "", &["containerd-shim-wasmtime-v1"])
        }
        () => Err(format!("the layout of {url} is not known").into()),
    }
}

/// Puts Kata's payload image, with the real nydus snapshotter, in the lab's mirror of quay.io.
pub(crate) fn mirror_kata(lab: &Lab, image: &str) -> Result {
    static IS_PUSHED: Mutex<bool> = Mutex::new(false);
    let mut is_pushed = IS_PUSHED.lock().unwrap_or_else(PoisonError::into_inner);
    if *is_pushed {
        return Ok(());
    }
    let folder = std::path::Path::new("opt/kata-artifacts");
    let mut payload =
        Image::default().uncompressed().file("usr/bin/kata-deploy", 0o755, Vec::new()).layer();
    for (component, members) in kata_layout::COMPONENTS {
        let name = format!("kata-static-{component}.tar.zst");
        payload = payload.file(
            folder.join("tarballs").join(&name),
            0o644,
            tarball(lab, &name, "opt/kata", members)?,
        );
    }
    payload = payload.layer();
    for program in ["containerd-nydus-grpc", "nydus-overlayfs"] {
        payload = payload.file(
            folder.join("nydus-snapshotter").join(program),
            0o755,
            lab.nydus(program)?,
        );
    }
    let list = kata_layout::shim_components().into_bytes();
    payload = payload.file(folder.join("shim-components.json"), 0o644, list);
    payload = payload.file(folder.join("versions.yaml"), 0o644, Vec::new());
    let other =
        Image::default().architecture(if ARCHITECTURE == "arm64" { "amd64" } else { "arm64" });
    lab.push_images(&[other, payload], &image.replace("quay.io/", "quay/"))?;
    *is_pushed = true;
    Ok(())
}
