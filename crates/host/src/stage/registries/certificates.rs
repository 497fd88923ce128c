//! The node's certificates: its trust store, and a folder of them for one registry.

use std::collections::BTreeSet;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_artifact::Tls;

use crate::sys::root::Root;

/// Where Go programs look for CA certificates. They read the first bundle that exists, and every
/// file in each of `FOLDERS`.
const BUNDLES: [&str; 6] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/pki/tls/cacert.pem",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const FOLDERS: &str = "/etc/ssl/certs:/etc/pki/tls/certs";

/// The CA certificates that the daemon trusts, as PEM. `bundle` and `folders` are its
/// `SSL_CERT_FILE` and `SSL_CERT_DIR`.
pub(super) fn trust_store(root: &Root, bundle: Option<&str>, folders: Option<&str>) -> Vec<u8> {
    let bundle = bundle.or_else(|| BUNDLES.into_iter().find(|path| root.exists(path)));
    let in_folders =
        folders.unwrap_or(FOLDERS).split(':').flat_map(|folder| files_in(root, folder.into()));
    let paths = bundle.map(Utf8PathBuf::from).into_iter().chain(in_folders);
    // Most certificates have several links to them, so each real file is read once.
    joined(root, BTreeSet::from_iter(paths.filter_map(|path| root.real(&path).ok())))
}

/// Reads a folder in Docker's layout: each `*.crt` is a CA certificate, and a `*.cert` with its
/// `*.key` is a client certificate.
pub(super) fn in_folder(root: &Root, folder: &Utf8Path) -> Tls {
    let files = files_in(root, folder);
    let ending =
        |wanted: &'static str| files.iter().filter(move |path| path.extension() == Some(wanted));
    let client = ending("cert").next().map(|path| [path.clone(), path.with_extension("key")]);
    of_files(root, ending("crt").cloned(), client.into_iter().flatten())
}

/// Reads CA certificates, and a client certificate with its key, which may be one file or two.
pub(super) fn of_files(
    root: &Root,
    authorities: impl IntoIterator<Item = Utf8PathBuf>,
    client: impl IntoIterator<Item = Utf8PathBuf>,
) -> Tls {
    let mut tls = Tls::default();
    tls.certificates = joined(root, authorities);
    tls.identity = Some(joined(root, client)).filter(|pem| !pem.is_empty());
    tls
}

fn files_in(root: &Root, folder: &Utf8Path) -> Vec<Utf8PathBuf> {
    let names = BTreeSet::from_iter(root.names(folder).unwrap_or_default());
    names.into_iter().map(|name| folder.join(name)).collect()
}

/// The contents of those of the files that can be read, one after another.
fn joined(root: &Root, paths: impl IntoIterator<Item = Utf8PathBuf>) -> Vec<u8> {
    let contents =
        paths.into_iter().filter_map(|path| root.local(&path).and_then(std::fs::read).ok());
    Vec::from_iter(contents).join(&b'\n')
}
