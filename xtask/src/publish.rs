//! Signs a release's files and its image with cosign, and pushes that image.

use std::path::Path;
use std::process::Command;

use shimwright_lab::{Run, progress};

use crate::error::Result;
use crate::{dist, image};

const SIGNATURE: &str = "SHA256SUMS.sigstore.json";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Where to push the image. Give what `dist` was given
    #[arg(long, value_name = "REPOSITORY[:TAG]")]
    image: String,
    /// Sign with this key of cosign's, and tell no transparency log [default: keyless, which
    /// Sigstore's public log records]
    #[arg(long)]
    key: Option<String>,
    /// The registry has no TLS
    #[arg(long)]
    plain_http: bool,
}

/// Publishes the files in `folder` as they are. Nothing is built here, so the image that has been
/// tested is the one that is pushed.
pub(crate) fn run(folder: &Path, options: &Options) -> Result {
    image::require("skopeo", "--version")?;
    image::require("cosign", "version")?;
    dist::check_sums(folder)?;

    progress("Signing the checksums");
    let mut sign_sums = cosign("sign-blob", options);
    sign_sums.arg("--bundle").arg(folder.join(SIGNATURE)).arg(folder.join(dist::SUMS)).show()?;

    // The tag comes last, so that it never names an image that has no signature.
    let archive = dist::image_in(folder);
    let (repository, tag) = image::split(&options.image);
    let by_digest = format!("{repository}@{}", image::digest(&archive)?);
    progress(format_args!("Pushing and signing {by_digest}"));
    image::copy(&archive, &by_digest, options.plain_http)?;
    let mut sign_image = cosign("sign", options);
    sign_image.args(options.plain_http.then_some("--allow-http-registry"));
    sign_image.arg(&by_digest).show()?;
    image::copy(&archive, &format!("{repository}:{tag}"), options.plain_http)
}

fn cosign(subcommand: &str, options: &Options) -> Command {
    let mut cosign = Command::new("cosign");
    cosign.args([subcommand, "--yes"]);
    if let Some(key) = &options.key {
        // Even with a key, cosign 3 would fetch the addresses of Sigstore's public services, and
        // send the signature to the log among them.
        cosign.args(["--key", key, "--use-signing-config=false", "--tlog-upload=false"]);
    }
    cosign
}
