//! The distributions that write containerd's config anew at each start, and what they read.

use camino::{Utf8Path, Utf8PathBuf};

use crate::config::layout::DROP_IN;
use crate::config::model::Config;
use crate::error::{Error, MAX_FILE_BYTES};
use crate::files::Files;

const K3S_V3: &str = "config-v3.toml.tmpl";
const K3S_V2: &str = "config.toml.tmpl";
pub(super) const MICROK8S_TEMPLATE: &str = "containerd-template.toml";

/// What writes a config, where an edit to the config itself would be lost or cannot be made.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Generator {
    /// k3s or RKE2. Our handlers go in a drop-in if the config imports any, and otherwise in a
    /// block of the template.
    K3s,
    /// MicroK8s. Our handlers go in a block of its template.
    MicroK8s,
    /// k0s. Our handlers go in a drop-in.
    K0s,
    /// A read-only OS image. The edited config is written to this path, and the caller must make
    /// containerd load it from there.
    Image(Utf8PathBuf),
}

impl Generator {
    /// Detects the generator of the config at `path`. This never gives [`Self::Image`], which only
    /// the caller can tell.
    ///
    /// # Errors
    ///
    /// Fails if the config or its template cannot be read, or is too large.
    pub fn of(path: &Utf8Path, files: &impl Files) -> Result<Option<Self>, Error> {
        if path.ends_with("agent/etc/containerd/config.toml") {
            return Ok(Some(Self::K3s));
        }
        if path.ends_with("args/containerd.toml") {
            let template = read(files, &path.with_file_name(MICROK8S_TEMPLATE))?;
            return Ok(template.is_some().then_some(Self::MicroK8s));
        }
        let is_managed =
            read(files, path)?.is_some_and(|text| text.starts_with("# k0s_managed=true"));
        Ok(is_managed.then_some(Self::K0s))
    }

    /// The files and folders that the config at `path` is generated from.
    pub fn sources(&self, path: &Utf8Path) -> Vec<Utf8PathBuf> {
        match self {
            Self::K3s => vec![path.with_file_name(K3S_V3), path.with_file_name(K3S_V2)],
            Self::MicroK8s => vec![path.with_file_name(MICROK8S_TEMPLATE)],
            Self::K0s => vec![k0s_drop_in(path)],
            Self::Image(copy) => vec![copy.clone()],
        }
    }
}

impl Config {
    /// The template that k3s reads. If there is none yet, the one that keeps the config's version.
    pub(super) fn k3s_template(&self, files: &impl Files) -> Result<Utf8PathBuf, Error> {
        let v3 = self.root.with_file_name(K3S_V3);
        let v2 = self.root.with_file_name(K3S_V2);
        let reads_v3 = self.release.merges_imports() && read(files, &v3)?.is_some();
        Ok(if reads_v3 || (self.version() >= 3 && read(files, &v2)?.is_none()) { v3 } else { v2 })
    }
}

pub(super) fn k0s_drop_in(config: &Utf8Path) -> Utf8PathBuf {
    config.with_file_name("containerd.d").join(DROP_IN)
}

/// The text of a file that is within the size limit, or `None` if the file does not exist.
pub(super) fn read(files: &impl Files, path: &Utf8Path) -> Result<Option<String>, Error> {
    match files.read(path).map_err(|cause| Error::Read(path.to_owned(), cause))? {
        Some(text) if text.len() > MAX_FILE_BYTES => Err(Error::TooLarge(path.to_owned())),
        text => Ok(text),
    }
}
