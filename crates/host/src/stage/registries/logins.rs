//! Registry credentials that are in files on the node.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_artifact::Keyring;
use shimwright_node_plan::distribution::USUAL_KUBELET_ROOT;

use crate::sys::process::Process;
use crate::sys::root::Root;

/// The kubelet's own credentials. It takes the first `config.json` that it finds or, with none, the
/// first `.dockercfg`.
pub(super) fn of_kubelet(root: &Root) -> Keyring {
    let kubelet = Process::kubelet(root);
    let own = kubelet.and_then(|kubelet| kubelet.path_flag(&["root-dir"]));
    let own = own.unwrap_or(USUAL_KUBELET_ROOT.into());
    let home = kubelet.and_then(|kubelet| kubelet.variable("HOME"));
    let home = Utf8PathBuf::from(home.unwrap_or("/root".to_owned()));
    let modern = [own.clone(), home.join(".docker"), "/.docker".into()]
        .map(|folder| (folder.join("config.json"), ".dockerconfigjson"));
    let old = [own, home, "/".into()].map(|folder| (folder.join(".dockercfg"), ".dockercfg"));
    let mut files = modern.into_iter().chain(old);
    files.find_map(|(path, kind)| read_as(root, &path, kind)).unwrap_or_default()
}

/// The credentials of the Docker config at `path`. `None` if it is missing or cannot be parsed.
pub(super) fn read(root: &Root, path: &Utf8Path) -> Option<Keyring> {
    read_as(root, path, ".dockerconfigjson")
}

/// Reads a file of credentials. `kind` names its format, by the key that such a file has in a
/// Secret.
fn read_as(root: &Root, path: &Utf8Path, kind: &str) -> Option<Keyring> {
    let content = root.local(path).and_then(std::fs::read).ok()?;
    let keyring = Keyring::from_secret(&[(kind.to_owned(), content)].into());
    keyring.inspect_err(|_| tracing::warn!(%path, "it has no logins that can be read")).ok()
}
