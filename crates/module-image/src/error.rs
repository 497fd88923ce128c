//! Why an image cannot be signed, or fails its check.

use std::io;
use std::path::PathBuf;

/// Why an image cannot be signed, or fails its check. No message holds any part of a key.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be read.
    #[error("cannot read {0}: {1}")]
    Read(PathBuf, #[source] io::Error),
    /// A file cannot be written.
    #[error("cannot write {0}: {1}")]
    Write(PathBuf, #[source] io::Error),
    /// The Secret has neither of these keys.
    #[error("the signing Secret has neither {0} nor {1}; add one")]
    NotInSecret(&'static str, &'static str),
    /// The key is of another kind, or is encrypted.
    #[error(
        "the signing key must be an RSA key of 2048 to 4096 bits, in PEM or DER, with no passphrase"
    )]
    Key,
    /// The certificate cannot be parsed.
    #[error("the signing certificate must be an X.509 certificate, in PEM or DER")]
    Certificate,
    /// The certificate is for another key.
    #[error(
        "the signing certificate is not that of the signing key; put a matching pair in the Secret"
    )]
    OtherKey,
    /// The key has failed to sign.
    #[error("cannot sign: {0}")]
    Sign(#[source] rustls::Error),
    /// The signature cannot be put in the kernel's format.
    #[error("cannot encode the signature: {0}")]
    Encode(#[source] der::Error),
    /// The image has no module for this kernel.
    #[error(
        "the image has no module under /opt/lib/modules/{0}; have the Dockerfile put them there"
    )]
    NoModules(String),
    /// The image lacks a module that is to be loaded.
    #[error("the image has no {0}.ko, which load names")]
    MissingModule(String),
    /// The image lacks its folder of firmware.
    #[error("the image has no folder {0}, which firmwarePath names")]
    MissingFirmware(PathBuf),
    /// A module's file does not say which kernel it is for.
    #[error("{0}.ko has no vermagic, so it is no kernel module")]
    NoVermagic(String),
    /// A module was built for another kernel.
    #[error(
        "{module}.ko was built for {built_for}; build it against the headers of KERNEL_VERSION, and not of `uname -r`"
    )]
    OtherKernel {
        /// The module.
        module: String,
        /// The release in its vermagic.
        built_for: String,
    },
    /// A module has no signature.
    #[error("{0}.ko is not signed")]
    Unsigned(String),
}
