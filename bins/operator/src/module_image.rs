//! The steps of a Job that work on an unpacked module image.

use std::path::PathBuf;

use shimwright_module_image::{Error, Expected, SigningKey, check, sign};

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// Sign the image's modules
    Sign {
        #[command(flatten)]
        image: Image,
        /// The folder with the key and its certificate
        #[arg(long)]
        secret: PathBuf,
    },
    /// Check that the image is fit for the kernel
    Check {
        #[command(flatten)]
        image: Image,
        /// A module that the image must have
        #[arg(long = "module")]
        modules: Vec<String>,
        /// A folder that the image must have
        #[arg(long)]
        firmware: Option<PathBuf>,
        /// Every module must have a signature
        #[arg(long)]
        signed: bool,
    },
}

#[derive(clap::Args)]
pub(crate) struct Image {
    /// The folder into which the image was unpacked
    #[arg(long)]
    unpacked: PathBuf,
    /// The kernel's release
    #[arg(long)]
    kernel: String,
}

pub(crate) fn run(action: &Action) -> Result<(), Error> {
    match action {
        Action::Sign { image, secret } => {
            sign(&image.unpacked, &image.kernel, &SigningKey::read(secret)?)
        }
        Action::Check { image, modules, firmware, signed } => {
            let mut expected = Expected::default();
            expected.modules.clone_from(modules);
            expected.firmware.clone_from(firmware);
            expected.is_signed = *signed;
            check(&image.unpacked, &image.kernel, &expected)
        }
    }
}
