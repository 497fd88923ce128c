//! Where each distribution keeps its daemon, for a root in which nothing runs.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_containerd_config::{Config, Release};

use super::{Engine, Found, OLDEST_CRIO};
use crate::record::Record;
use crate::{Error, Host};

pub(super) const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";
pub(super) const CRIO_CONFIG: &str = "/etc/crio/crio.conf";
pub(super) const CRIO_DROP_INS: &str = "/etc/crio/crio.conf.d";
pub(super) const K3S_DATA: &str = "/var/lib/rancher/k3s";
pub(super) const K3S_CONFIG: &str = "agent/etc/containerd/config.toml";

/// The config and the binary of each containerd that a distribution brings along.
const EMBEDDED: [(&str, &str); 4] = [
    (
        "/var/lib/rancher/k3s/agent/etc/containerd/config.toml",
        "/var/lib/rancher/k3s/data/current/bin/containerd",
    ),
    (
        "/var/lib/rancher/rke2/agent/etc/containerd/config.toml",
        "/var/lib/rancher/rke2/bin/containerd",
    ),
    ("/etc/k0s/containerd.toml", "/var/lib/k0s/bin/containerd"),
    ("/var/snap/microk8s/current/args/containerd.toml", "/snap/microk8s/current/bin/containerd"),
];

impl Host {
    /// What the root's files suggest, and where its binary may be.
    fn layout(&self) -> (Found, Vec<Utf8PathBuf>) {
        let stated = self.settings.runtime_config.as_deref();
        let usual = |name| ["/usr/local/bin", "/usr/bin"].map(|it| Utf8Path::new(it).join(name));
        let is_meant = |config: &str| stated.map_or(self.root.exists(config), |it| it == config);
        if let Some((config, binary)) = EMBEDDED.into_iter().find(|(config, _)| is_meant(config)) {
            return (Found::Containerd { config: config.into() }, vec![binary.into()]);
        }
        if is_meant(CRIO_CONFIG) || is_meant(CRIO_DROP_INS) {
            let found = Found::Crio { config: CRIO_CONFIG.into(), drop_ins: CRIO_DROP_INS.into() };
            return (found, usual("crio").into());
        }
        let config = stated.unwrap_or(CONTAINERD_CONFIG.into()).to_owned();
        (Found::Containerd { config }, usual("containerd").into())
    }

    pub(super) fn installed_daemon(&self) -> Result<(Utf8PathBuf, Found), Error> {
        let (found, binaries) = self.layout();
        match binaries.iter().find(|path| self.root.exists(path)) {
            Some(binary) => Ok((binary.clone(), found)),
            None => Err(Error::NoBinary(
                self.root.mount_point().to_owned(),
                binaries.iter().map(|it| it.as_str()).collect::<Vec<_>>().join(" or "),
            )),
        }
    }

    /// With no binary to ask: the oldest usual release that can read the config.
    pub(crate) fn guess_engine(&self, record: &Record) -> Result<Engine, Error> {
        let (found, _) = self.layout();
        let release = match &found {
            Found::Crio { .. } => OLDEST_CRIO,
            Found::Containerd { config } => {
                match Config::load(config, Release::OLDEST, &self.root)?.version() {
                    ..=2 => Release::new(1, 7),
                    3 => Release::new(2, 0),
                    _ => Release::new(2, 3),
                }
            }
        };
        self.engine(found, release, record)
    }
}
