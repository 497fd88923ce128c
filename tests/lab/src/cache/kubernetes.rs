//! Kubernetes and Helm: from conda-forge if micromamba is installed, and otherwise from their
//! upstream releases.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use shimwright_image::{ARCHITECTURE, sha256};

use crate::error::{At, LabError, Result};
use crate::files;
use crate::process::{Run, is_installed};

const NEWEST: &str = "1.34.3";
const HELM: &str = "4.2.0";
const PROGRAMS: [&str; 5] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "kubelet"];

pub(super) fn version() -> String {
    std::env::var("SHIMWRIGHT_LAB_KUBERNETES").unwrap_or(NEWEST.to_owned())
}

pub(super) fn fetch(to: &Path) -> Result {
    if is_installed("micromamba") {
        from_conda_forge(to)
    } else {
        from_makers("https://dl.k8s.io", "https://get.helm.sh", to)
    }
}

fn from_conda_forge(to: &Path) -> Result {
    let prefix = to.join("environment");
    Command::new("micromamba")
        .args(["create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"])
        .arg(&prefix)
        .args(["server", "node", "client"].map(|part| format!("kubernetes-{part}={}", version())))
        .arg(format!("kubernetes-helm={HELM}"))
        .run()?;
    for program in PROGRAMS.iter().chain(&["helm"]) {
        files::copy(&prefix.join("bin").join(program), &to.join(program))?;
    }
    files::remove_tree(&prefix)
}

fn from_makers(kubernetes_site: &str, helm_site: &str, to: &Path) -> Result {
    for program in PROGRAMS {
        let url =
            format!("{kubernetes_site}/release/v{}/bin/linux/{ARCHITECTURE}/{program}", version());
        let path = to.join(program);
        download(&url, "sha256", &path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o755)).at("change the mode of", path)?;
    }
    let archive = to.join("helm.tar.gz");
    download(
        &format!("{helm_site}/helm-v{HELM}-linux-{ARCHITECTURE}.tar.gz"),
        "sha256sum",
        &archive,
    )?;
    (Command::new("tar").current_dir(to).args(["--strip-components=1", "-xzf"]).arg(&archive))
        .arg(format!("linux-{ARCHITECTURE}/helm"))
        .run()?;
    fs::remove_file(&archive).at("remove", archive)
}

/// Downloads a file, and checks it against the checksum that is published beside it.
fn download(url: &str, checksum_extension: &str, to: &Path) -> Result {
    let curl = || {
        let mut command = Command::new("curl");
        command.args(["--fail", "--silent", "--show-error", "--location", "--retry", "3"]);
        command
    };
    curl().arg("--output").arg(to).arg(url).run()?;
    let published = curl().arg(format!("{url}.{checksum_extension}")).read()?;
    let published = format!("sha256:{}", published.split_whitespace().next().unwrap_or_default());
    if sha256(&files::read(to)?) != published {
        return Err(LabError::Checksum { url: url.to_owned() });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lays out the download sites of Kubernetes and Helm in one directory, and returns its URL.
    fn site(dir: &Path) -> String {
        let checksum = |path: &Path| sha256(&fs::read(path).unwrap()).replace("sha256:", "");
        for program in PROGRAMS {
            let path =
                dir.join(format!("release/v{}/bin/linux/{ARCHITECTURE}/{program}", version()));
            files::write(&path, program).unwrap();
            files::write(&path.with_added_extension("sha256"), checksum(&path)).unwrap();
        }
        let folder = format!("linux-{ARCHITECTURE}");
        let archive = dir.join(format!("helm-v{HELM}-{folder}.tar.gz"));
        files::write(&dir.join(&folder).join("helm"), "helm").unwrap();
        Command::new("tar").current_dir(dir).arg("-czf").arg(&archive).arg(folder).run().unwrap();
        let line = format!("{}  helm.tar.gz\n", checksum(&archive));
        files::write(&archive.with_added_extension("sha256sum"), line).unwrap();
        format!("file://{}", dir.display())
    }

    #[test]
    fn the_makers_releases_give_every_program() {
        let from = tempfile::tempdir().unwrap();
        let to = tempfile::tempdir().unwrap();
        let url = site(from.path());
        from_makers(&url, &url, to.path()).unwrap();
        for program in PROGRAMS.iter().chain(&["helm"]) {
            assert_eq!(&files::read_text(&to.path().join(program)).unwrap(), program);
        }
    }

    #[test]
    fn a_download_that_differs_from_its_checksum_is_refused() {
        let from = tempfile::tempdir().unwrap();
        let to = tempfile::tempdir().unwrap();
        let url = site(from.path());
        let kubelet = format!("release/v{}/bin/linux/{ARCHITECTURE}/kubelet", version());
        files::write(&from.path().join(kubelet), "changed").unwrap();
        let result = from_makers(&url, &url, to.path());
        assert!(matches!(result, Err(LabError::Checksum { url }) if url.ends_with("/kubelet")));
    }
}
