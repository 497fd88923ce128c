//! Where runtimes' files go.

use camino::{Utf8Path, Utf8PathBuf};

use crate::daemon::unsupported;
use crate::{Error, Host};

const USUAL: &str = "/opt/shimwright";
/// Each is tried only if its parent exists. The first is for GKE, whose other folders are noexec.
const FALLBACKS: [&str; 3] = [
    "/home/kubernetes/bin/shimwright",
    "/usr/local/lib/shimwright",
    "/var/lib/shimwright-runtimes",
];

impl Host {
    pub(crate) fn install_root(&self) -> Result<Utf8PathBuf, Error> {
        let is_usable =
            |path: &Utf8Path| !self.root.is_read_only(path) && self.root.allows_programs(path);
        match &self.settings.install_root {
            // systemd runs no program from such a path.
            Some(path)
                if path.as_str().contains(|it: char| it.is_control() || "\"'\\".contains(it)) =>
            {
                unsupported(format!(
                    "the install root {path:?} holds a quote, a backslash or a control character"
                ))
            }
            Some(path) if is_usable(path) => Ok(Utf8Path::new("/").join(path)),
            Some(path) => {
                unsupported(format!("the install root {path} is read-only or noexec; set another"))
            }
            None => {
                let has_parent =
                    |it: &&Utf8Path| it.parent().is_some_and(|it| self.root.exists(it));
                let fallbacks = FALLBACKS.into_iter().map(Utf8Path::new).filter(has_parent);
                match std::iter::once(USUAL.into()).chain(fallbacks).find(|it| is_usable(it)) {
                    Some(path) => Ok(path.to_owned()),
                    None => unsupported(format!(
                        "{USUAL} and the other usual places are read-only or noexec; set an install root"
                    )),
                }
            }
        }
    }
}
