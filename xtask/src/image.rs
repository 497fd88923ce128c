//! Shimwright's image: its static binaries and CA certificates, and nothing else.

use std::path::PathBuf;

use shimwright_image::Image;
use shimwright_lab::{Run, progress};

use crate::cargo::{Profile, target_directory};
use crate::error::{Result, at};

const BINARIES: [&str; 2] = ["shimwright-operator", "shimwright-installer"];
const NON_ROOT: u32 = 65532;

/// Builds the image, and says where its archive is.
pub(crate) fn build(profile: Profile) -> Result<PathBuf> {
    progress("Building the static binaries (minutes, the first time)");
    let mut cargo = profile.cargo(&["build"]);
    cargo.args(BINARIES.iter().flat_map(|name| ["--bin", name]));
    let name = match profile {
        Profile::Release => {
            cargo.args(BINARIES.iter().flat_map(|name| ["--package", name]));
            "shimwright.tar"
        }
        Profile::Lab => {
            // With a test among the targets, dependencies get the features that the tests give
            // them, and are built once for both.
            cargo.args(["--workspace", "--test", "cli", "--bin", "crio-stand-in"]);
            "lab.tar"
        }
    };
    cargo.show()?;

    let mut image = Image::default().user(NON_ROOT).command(&[BINARIES[0]]);
    image = image.file("etc/ssl/certs/ca-certificates.crt", 0o644, certificates().into_bytes());
    let directory = profile.binaries()?;
    for binary in BINARIES {
        let path = directory.join(binary);
        let content = std::fs::read(&path).map_err(at(&path))?;
        image = image.file(format!("usr/bin/{binary}"), 0o755, content);
    }
    let archive = target_directory()?.join("image").join(name);
    image.write(&archive, "shimwright", env!("CARGO_PKG_VERSION"))?;
    Ok(archive)
}

/// Mozilla's roots. The building machine's own may include private authorities.
fn certificates() -> String {
    let roots = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter();
    pem::encode_many(&roots.map(|it| pem::Pem::new("CERTIFICATE", it.as_ref())).collect::<Vec<_>>())
}
