//! Why an artifact cannot be fetched or unpacked.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use crate::digest::Digest;
use crate::limits::{MAX_BYTES, MAX_ENTRIES};

/// A cause whose type belongs to the HTTP client, which is no part of this crate's API.
pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why an artifact cannot be fetched or unpacked.
///
/// A message is written to follow the artifact's name, which "it" stands for, and is complete
/// without its source's. No message or source holds the URL, which may carry a signature. For the
/// same reason, an error about a Secret, a proxy or PEM text drops its parser's error, which would
/// quote the input.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("{0:?} is not 'sha256:' or 'sha512:' and a digest in hex")]
    BadDigest(String),
    #[error("the proxy is not a URL such as http://proxy.example.com:3128")]
    BadProxy,
    #[error(
        "a mirror is written registry=mirror, as in quay.io=mirror.example.com/quay, with no scheme or password"
    )]
    BadMirror,
    #[error("the CA bundle does not hold certificates in PEM form")]
    BadCertificates,
    #[error("its Secret cannot be used: {0}")]
    BadSecret(&'static str),
    #[error("its cosignKey is not a public key; paste all of cosign.pub")]
    BadKey,
    #[error(
        "its cosignKey is {0}, which Shimwright cannot check; sign with cosign's default, ECDSA P-256"
    )]
    UncheckableKey(&'static str),
    #[error("the node's client certificate for it is not a certificate and its key in PEM form")]
    BadIdentity(#[source] Option<Cause>),
    #[error(
        "the server wants a client certificate that it trusts ({0}); set one in the node's config for that registry"
    )]
    IdentityRefused(#[source] Cause),
    #[error("the server leads on to {0} over plain HTTP, which is refused; have it use https")]
    Downgrade(String),
    #[error("the server has a rate limit, and can be asked again in {} s; a login or a mirror usually lifts that", .0.as_secs())]
    RateLimited(Duration),
    #[error("the download failed: {0}; check the address, and that the node can reach it")]
    Download(#[source] Cause),
    #[error(
        "the server answered 404 Not Found; check the address, and whether it needs a secretRef"
    )]
    NotFound,
    #[error("the server answered {0}; check the address, and that a secretRef has a login for it")]
    Refused(String),
    #[error("the server answered {0}; check the address")]
    Declined(String),
    #[error("the server answered with an address that is no http or https URL; check the address")]
    BadAddress(#[source] Option<url::ParseError>),
    #[error(
        "the server is not trusted: {0}; if a private authority signed it, add that to the CA bundle"
    )]
    Untrusted(#[source] Cause),
    #[error(
        "the server does not speak TLS; if it is a registry, list it in downloads.plainHttpRegistries (--plain-http-registry)"
    )]
    NoTls,
    #[error("{}", .0.iter().map(|(host, error)| format!("at {host}, {error}")).collect::<Vec<_>>().join(". And "))]
    Nowhere(Vec<(String, Error)>),
    #[error("it is not a usable image: {0}")]
    BadImage(String),
    #[error("it is not a usable image: its name: {0}")]
    BadImageName(#[source] url::ParseError),
    #[error("it is not a usable image: its manifest: {0}")]
    BadManifest(#[source] serde_json::Error),
    #[error("it is not a usable image: its list of tags: {0}")]
    BadTagList(#[source] serde_json::Error),
    #[error("it is not a usable image: its blob {0}: {1}")]
    BadBlob(Digest, #[source] serde_json::Error),
    #[error(
        "it has no image for linux/{0}; push one, or set `arch` if the image is for that all the same"
    )]
    NoPlatform(String),
    #[error(
        "{digest} is not signed with the cosignKey ({others} other signatures were found); check the key, and sign that digest"
    )]
    Unsigned { digest: Digest, others: usize },
    #[error("{field} {path:?} matches nothing in it")]
    NoMatch { field: &'static str, path: PathBuf },
    #[error("unpack {0:?} is not a pattern: {reason}", reason = .1.msg)]
    BadPattern(String, #[source] glob::PatternError),
    #[error(
        "it has no shim-components.json, which kataShims needs; use Kata's payload image of a newer release, or name the archives in `unpack`"
    )]
    NoComponentList,
    #[error("its shim-components.json cannot be read: {0}; name the archives in `unpack`")]
    BadComponentList(#[source] serde_json::Error),
    #[error("it has no shim {shim} for {machine}; kataShims can name: {}", .available.join(", "))]
    NoKataShim { shim: String, machine: String, available: Vec<String> },
    #[error("{0:?} in it: {1}")]
    Nested(PathBuf, #[source] Box<Error>),
    #[error("it cannot be read: {0}")]
    Read(#[source] io::Error),
    #[error(
        "its digest is {found}, and not {expected}; check that the URL or the tag and the digest are of one release"
    )]
    DigestMismatch { expected: Digest, found: Digest },
    #[error(
        "it is neither a tar archive (plain, gzip, zstd, xz or bzip2), a .deb nor an executable"
    )]
    UnknownFormat,
    #[error("it is a .deb whose data is no tar archive (plain, gzip, zstd, xz or bzip2)")]
    UnknownPackageData,
    #[error("it is one executable, and needs a file name; set `to`")]
    Unnamed,
    #[error("it is damaged: {0}; check the file that the server has")]
    Damaged(#[source] io::Error),
    #[error("its entry {0:?} leads outside the runtime's directory")]
    Escapes(PathBuf),
    #[error("{0:?} is to be both a file and a folder; check `to`, and the paths of `files`")]
    Clash(PathBuf),
    #[error("its entry {0:?} is a device or a pipe, which is never unpacked")]
    SpecialFile(PathBuf),
    #[error("it is past the limit of {} GiB", MAX_BYTES >> 30)]
    TooLarge,
    #[error("it is past the limit of {MAX_ENTRIES} entries")]
    TooManyEntries,
    #[error("cannot write {0:?}: {1}")]
    Write(PathBuf, #[source] io::Error),
}

impl Error {
    /// Whether the server itself, and not just a mirror, says that the artifact does not exist.
    pub fn is_not_found(&self) -> bool {
        match self {
            Self::Nowhere(failures) => failures.last().is_some_and(|(_, last)| last.is_not_found()),
            other => matches!(other, Self::NotFound),
        }
    }

    /// How long to wait before the next try, if the server or one of its mirrors has a rate limit.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Nowhere(failures) => {
                failures.iter().filter_map(|(_, error)| error.retry_after()).min()
            }
            Self::RateLimited(wait) => Some(*wait),
            _ => None,
        }
    }

    /// Whether the server might have answered otherwise a little later.
    pub(crate) fn is_busy(&self) -> bool {
        matches!(self, Self::Download(_) | Self::RateLimited(_))
    }

    /// Whether the server gave no answer at all, so that another route to it is worth a try.
    pub fn is_unanswered(&self) -> bool {
        matches!(
            self,
            Self::BadIdentity(_)
                | Self::Download(_)
                | Self::IdentityRefused(_)
                | Self::NoTls
                | Self::Untrusted(_)
        )
    }

    /// Whether the bytes could not be fetched. Such a failure says nothing about the artifact
    /// itself, so a later try may succeed.
    pub fn is_transient(&self) -> bool {
        self.is_unanswered()
            || matches!(
                self,
                Self::BadSecret(_)
                    | Self::BadAddress(_)
                    | Self::Declined(_)
                    | Self::Downgrade(_)
                    | Self::NotFound
                    | Self::Nowhere(_)
                    | Self::RateLimited(_)
                    | Self::Read(_)
                    | Self::Refused(_)
            )
    }
}
