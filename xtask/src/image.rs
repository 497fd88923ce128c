//! Shimwright's image: its static binaries, CA certificates and the module that proves Wasm classes.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use shimwright_image::Image;
use shimwright_lab::{Run, progress};

use crate::cargo::{Arch, Profile, target_directory};
use crate::error::{Error, Result, at};
use crate::workspace;

pub(crate) const BINARIES: [&str; 2] = ["shimwright-operator", "shimwright-installer"];
const NON_ROOT: u32 = 65532;
const PROBE_MODULE: &str = "probe.wasm";

/// Builds the image, and returns the path of its archive. For several architectures, the archive
/// holds an index.
pub(crate) fn build(profile: Profile, arches: &[Arch]) -> Result<PathBuf> {
    require_cross_compilers(arches)?;
    progress("Building the static binaries (minutes, the first time)");
    let mut images = Vec::new();
    for arch in arches {
        let image = assemble(profile, &profile.build(*arch, &BINARIES)?, *arch)?;
        images.push(image.variable("SHIMWRIGHT_ARCHITECTURES", &Arch::list(arches)));
    }
    let name = if let Profile::Lab = profile { "lab.tar" } else { "shimwright.tar" };
    let archive = target_directory()?.join("image").join(name);
    shimwright_image::write(&images, &archive, "shimwright", workspace::VERSION)?;
    Ok(archive)
}

/// The image of the programs in `directory`.
pub(crate) fn assemble(profile: Profile, directory: &Path, arch: Arch) -> Result<Image> {
    let mut image =
        Image::default().architecture(arch.name()).user(NON_ROOT).command(&[BINARIES[0]]);
    image = image.file("etc/ssl/certs/ca-certificates.crt", 0o644, certificates().into_bytes());
    let module = wat::parse_str(include_str!("probe.wat")).map_err(Error::Module)?;
    image = image.file(PROBE_MODULE, 0o755, module);
    for binary in BINARIES {
        let path = directory.join(binary);
        let content = std::fs::read(&path).map_err(at(&path))?;
        image = image.file(format!("usr/bin/{binary}"), 0o755, content);
    }
    Ok(match profile {
        Profile::Release => image,
        Profile::Lab => image.uncompressed(),
    })
}

/// Splits a reference into its repository and its tag. The default tag is this release's version.
pub(crate) fn split(reference: &str) -> (&str, &str) {
    match reference.rsplit_once(':') {
        // A colon that comes before a slash sets off the registry's port.
        Some((repository, tag)) if !tag.contains('/') => (repository, tag),
        _ => (reference, workspace::VERSION),
    }
}

/// Fails unless `program` runs. Call this before a build that takes minutes, so that a missing tool
/// is reported at once.
pub(crate) fn require(program: &str, argument: &str) -> Result {
    Command::new(program).arg(argument).run().map_err(|_| Error::Missing(program.to_owned()))
}

/// Fails unless the gcc of each foreign architecture runs.
pub(crate) fn require_cross_compilers(arches: &[Arch]) -> Result {
    let mut compilers = arches.iter().filter_map(|arch| arch.cross_compiler());
    compilers.try_for_each(|gcc| require(&gcc, "--version"))
}

/// The digest of the image, or of the index, in an archive.
pub(crate) fn digest(archive: &Path) -> Result<String> {
    let index = Command::new("tar").arg("-xOf").arg(archive).arg("index.json").read()?;
    let index: serde_json::Value = serde_json::from_str(&index)?;
    let digest = index["manifests"][0]["digest"].as_str();
    digest.map(str::to_owned).ok_or_else(|| Error::NoDigest(archive.to_owned()))
}

/// Copies the archive to a reference with a tag or a digest. skopeo uses the credentials of
/// `docker login` and `podman login`.
pub(crate) fn copy(archive: &Path, reference: &str, is_plain_http: bool) -> Result {
    let mut source = OsString::from("oci-archive:");
    source.push(archive);
    let mut skopeo = Command::new("skopeo");
    skopeo.args(["--insecure-policy", "copy", "--all", "--preserve-digests"]);
    skopeo.args(is_plain_http.then_some("--dest-tls-verify=false"));
    Ok(skopeo.arg(source).arg(format!("docker://{reference}")).show()?)
}

/// Pushes the archive, and prints the command that installs it.
pub(crate) fn push(
    archive: &Path,
    reference: &str,
    arches: &[Arch],
    is_plain_http: bool,
) -> Result {
    let (repository, tag) = split(reference);
    copy(archive, &format!("{repository}:{tag}"), is_plain_http)?;
    println!(
        "Pushed. Install it with:\n  helm install shimwright deploy/helm/shimwright --namespace shimwright --create-namespace \\\n    --set image.repository={repository} --set-string image.tag={tag} --set 'image.architectures={{{}}}'",
        Arch::list(arches)
    );
    Ok(())
}

/// Mozilla's root certificates, as PEM. The building machine's own trust store is not used, because
/// it may include private CAs.
fn certificates() -> String {
    let roots = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter();
    pem::encode_many(
        &roots.map(|root| pem::Pem::new("CERTIFICATE", root.as_ref())).collect::<Vec<_>>(),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_probe_module_is_where_the_operator_runs_it_from() {
        assert_eq!(format!("/{}", super::PROBE_MODULE), shimwright_api::Probe::MODULE);
    }
}
