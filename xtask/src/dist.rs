//! A release's files: archives of the programs, the image, the chart, one plain manifest, an OLM
//! bundle, and bills of materials.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use shimwright_lab::{NAMESPACE, Run, progress};

use crate::cargo::{Arch, Profile, target_directory};
use crate::error::{Result, at};
use crate::workspace::{self, VERSION};
use crate::{bundle, image, sbom};

/// The package of the `shimwright` command.
pub(crate) const CLI: &str = "shimwright-cli";
/// The file with the checksums of all the others.
pub(crate) const SUMS: &str = "SHA256SUMS";

/// Builds a release's files, and returns their directory. `reference` is where the image is to be
/// pushed. The chart and `install.yaml` name that image.
pub(crate) fn build(
    profile: Profile,
    arches: &[Arch],
    reference: &str,
    helm: &Path,
) -> Result<PathBuf> {
    let out =
        target_directory()?.join(if let Profile::Lab = profile { "dist-lab" } else { "dist" });
    let _ = fs::remove_dir_all(&out);
    fs::create_dir_all(&out).map_err(at(&out))?;
    let image = image_in(&out);
    fs::copy(image::build(profile, arches)?, &image).map_err(at(&image))?;
    for arch in arches {
        // The CLI is built by itself, so that the features that it needs for kubeconfigs stay out
        // of the image's programs.
        let programs = profile.build(*arch, &[CLI])?;
        let mut tar = Command::new("tar");
        tar.args([
            "--owner=0",
            "--group=0",
            "--numeric-owner",
            "--mtime=@0",
            match profile {
                Profile::Release => "--use-compress-program=gzip -n",
                // Each run of the end-to-end tests packs the programs again, so speed matters more
                // than size.
                Profile::Lab => "--use-compress-program=gzip -n --fast",
            },
            "-cf",
        ]);
        tar.arg(programs_in(&out, *arch));
        tar.arg("-C").arg(programs).args([
            "shimwright",
            "kubectl-shimwright",
            "shimwright-installer",
        ]);
        tar.arg("-C").arg(workspace::root()).arg("LICENSE").run()?;
        write_bills_of_materials(&out, &image::BINARIES, *arch)?;
        write_bills_of_materials(&out, &[CLI], *arch)?;
    }
    progress("Packaging the chart");
    let chart = package_chart(&out, reference, arches, helm)?;
    bundle::build(&out, &chart, &image, arches, helm)?;
    let privileged = json!({"pod-security.kubernetes.io/enforce": "privileged"});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": privileged}});
    let objects = Command::new(helm)
        .args(["template", "shimwright", "--namespace", NAMESPACE])
        .arg(chart)
        .read()?;
    write(&out.join("install.yaml"), &(serde_saphyr::to_string(&namespace)? + &objects))?;

    let mut names: Vec<_> =
        out.read_dir().map_err(at(&out))?.flatten().map(|entry| entry.file_name()).collect();
    names.sort();
    write(&out.join(SUMS), &Command::new("sha256sum").current_dir(&out).args(names).read()?)?;
    Ok(out)
}

/// The image's archive, among a release's files.
pub(crate) fn image_in(folder: &Path) -> PathBuf {
    folder.join(format!("shimwright-{VERSION}-image.tar"))
}

/// The packaged chart, among a release's files.
pub(crate) fn chart_in(folder: &Path) -> PathBuf {
    folder.join(format!("shimwright-{VERSION}.tgz"))
}

/// The archive of one architecture's programs, among a release's files.
pub(crate) fn programs_in(folder: &Path, arch: Arch) -> PathBuf {
    folder.join(format!("shimwright-{VERSION}-linux-{}.tar.gz", arch.name()))
}

/// Fails unless a release's files are as they were built.
pub(crate) fn check_sums(folder: &Path) -> Result {
    let check = ["--check", "--strict", "--quiet", SUMS];
    Ok(Command::new("sha256sum").current_dir(folder).args(check).show()?)
}

/// Writes a bill for each of `packages`, which must have been built together.
fn write_bills_of_materials(out: &Path, packages: &[&str], arch: Arch) -> Result {
    for (package, bill) in packages.iter().zip(sbom::of(packages, arch)?) {
        let name = format!("{package}-{VERSION}-linux-{}.cdx.json", arch.name());
        write(&out.join(name), &format!("{bill:#}\n"))?;
    }
    Ok(())
}

fn write(path: &Path, text: &str) -> Result {
    fs::write(path, text).map_err(at(path))
}

fn package_chart(out: &Path, reference: &str, arches: &[Arch], helm: &Path) -> Result<PathBuf> {
    let copy = out.join("shimwright");
    let (repository, tag) = image::split(reference);
    Command::new("cp").arg("-r").arg(workspace::chart()).arg(&copy).run()?;
    let path = copy.join("values.yaml");
    // The values are edited as text, so that their comments stay.
    let values = fs::read_to_string(&path).map_err(at(&path))?;
    let values = values.replacen(
        "  repository: shimwright\n",
        &format!("  repository: {}\n", json!(repository)),
        1,
    );
    let values = values.replacen(
        "  architectures: []\n",
        &format!("  architectures: [{}]\n", Arch::list(arches)),
        1,
    );
    write(&path, &values.replacen("  tag: \"\"\n", &format!("  tag: {}\n", json!(tag)), 1))?;
    let mut package = Command::new(helm);
    package
        .args(["package", "--version", VERSION, "--app-version", VERSION, "--destination"])
        .arg(out)
        .arg(&copy)
        .run()?;
    fs::remove_dir_all(&copy).map_err(at(&copy))?;
    Ok(chart_in(out))
}
