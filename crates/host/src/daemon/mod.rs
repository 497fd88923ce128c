//! Finds the container runtime from its CRI socket: its binary, its config and its service.

mod at_rest;
mod running;
mod version;

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use shimwright_containerd_config::{Generator, Release};

pub(crate) use self::version::{Binary, KnownVersions, Version};
use crate::process::Process;
use crate::record::Record;
use crate::replacement::Replacement;
use crate::replica::Replica;
use crate::service::Service;
use crate::{Error, Host};

/// The first CRI-O that lists its handlers.
const OLDEST_CRIO: Release = Release::new(1, 30);

/// Systems that render all of the runtime's config from settings of their own.
const SEALED_SYSTEMS: [(&str, &str); 2] = [
    ("talos", "Talos takes runtimes only as system extensions"),
    ("bottlerocket", "Bottlerocket takes runtimes only as part of its image"),
];

/// The daemon whose config is edited.
#[derive(Debug, Clone)]
pub(crate) struct Daemon {
    pub(crate) binary: Binary,
    /// The node's own, which differs while it runs one that a runtime supplied.
    pub(crate) own: Binary,
    pub(crate) engine: Engine,
    /// `None` in a root that is not running.
    pub(crate) running: Option<Running>,
}

#[derive(Debug, Clone)]
pub(crate) struct Running {
    pub(crate) process: Process,
    pub(crate) service: Service,
}

/// Which runtime it is, and where its config is. A release is that of the binary on disk, which is
/// the one that a restart will run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", tag = "kind")]
pub(crate) enum Engine {
    Containerd { release: Release, config: Utf8PathBuf, generator: Option<Generator> },
    Crio { release: Release, config: Utf8PathBuf, drop_ins: Utf8PathBuf },
}

/// A daemon whose release is not known yet.
enum Found {
    Containerd { config: Utf8PathBuf },
    Crio { config: Utf8PathBuf, drop_ins: Utf8PathBuf },
}

pub(crate) fn unsupported<T>(why: impl Into<String>) -> Result<T, Error> {
    Err(Error::Unsupported(why.into()))
}

impl Daemon {
    /// `binary` in its place, in a throwaway copy of the node.
    pub(crate) fn replica(&self, host: &Host, binary: &Utf8Path) -> Replica {
        Replica::new(&host.root, binary, self.running.as_ref().map(|it| it.process))
    }

    pub(crate) fn service(&self) -> Option<&Service> {
        self.running.as_ref().map(|it| &it.service)
    }
}

impl Host {
    pub(crate) async fn find_daemon(&self, record: &Record) -> Result<Daemon, Error> {
        let system = self.system_id();
        if let Some((_, why)) = SEALED_SYSTEMS.iter().find(|(id, _)| system == *id) {
            return unsupported(format!("{why}; add it there, and use an `existing` class"));
        }
        let (binary, found, process) = match &self.socket {
            Some(socket) => self.running_daemon(socket).await.map(|it| (it.0, it.1, Some(it.2)))?,
            None => self.installed_daemon().map(|it| (it.0, it.1, None))?,
        };
        let examine = async |path: &Utf8Path| {
            let version = self.versions.of(&self.root, path, process).await?;
            let version =
                version.or_else(|cause| unsupported(format!("`{path} --version` {cause}")))?;
            Ok::<_, Error>(Binary { path: path.to_owned(), version })
        };
        let (binary, own) = match &record.replacement {
            // An upgrade of the OS may have changed its own, and ours may be gone or damaged.
            Some(Replacement { supplied, own, .. })
                if self.root.real(&supplied.path).is_ok_and(|it| it == binary) =>
            {
                (supplied.clone(), examine(&own.path).await.unwrap_or(own.clone()))
            }
            _ => examine(&binary).await.map(|it| (it.clone(), it))?,
        };
        let engine = self.engine(found, binary.version.release(), record)?;
        let running = match process.zip(self.socket.as_ref()) {
            Some((process, socket)) => {
                Some(Running { process, service: self.service_of(process, &engine, socket).await? })
            }
            None => None,
        };
        Ok(Daemon { binary, own, engine, running })
    }

    fn engine(&self, found: Found, release: Release, record: &Record) -> Result<Engine, Error> {
        let (name, oldest) = match found {
            Found::Containerd { .. } => ("containerd", Release::OLDEST),
            Found::Crio { .. } => ("CRI-O", OLDEST_CRIO),
        };
        if release < oldest {
            return unsupported(format!("{name} {release} is too old; upgrade to {oldest}"));
        }
        Ok(match (found, &record.engine) {
            (Found::Crio { config, drop_ins }, _) => Engine::Crio { release, config, drop_ins },
            // It runs from our copy, which is made from the original anew each time.
            (
                Found::Containerd { config: loaded },
                Some(Engine::Containerd {
                    config,
                    generator: generator @ Some(Generator::Image(copy)),
                    ..
                }),
            ) if loaded == *copy => {
                Engine::Containerd { release, config: config.clone(), generator: generator.clone() }
            }
            (Found::Containerd { config }, _) => {
                Engine::Containerd { release, generator: self.generator_of(&config)?, config }
            }
        })
    }

    fn generator_of(&self, config: &Utf8Path) -> Result<Option<Generator>, Error> {
        if !self.root.is_read_only(config) {
            Ok(Generator::of(config, &self.root)?)
        } else if self.system_id() == "flatcar" {
            Ok(Some(Generator::Image("/etc/containerd/shimwright-config.toml".into())))
        } else {
            unsupported(format!(
                "{config} is on a read-only file system; add the runtime to the OS image, and use an `existing` class"
            ))
        }
    }

    /// The `ID` of os-release(5).
    fn system_id(&self) -> String {
        let files = ["/etc/os-release", "/usr/lib/os-release"].into_iter();
        let text = files.filter_map(|path| self.root.text(path.into()).ok()?).next();
        let id = text.iter().flat_map(|it| it.lines()).find_map(|it| it.strip_prefix("ID="));
        id.unwrap_or_default().trim_matches(['"', '\'', ' ']).to_owned()
    }
}

impl Engine {
    /// What its owner should know before the node is upgraded.
    pub(crate) fn warning(&self) -> Option<&'static str> {
        let is_old_k0s = matches!(self, Self::Containerd { release, generator: Some(Generator::K0s), .. } if *release < Release::new(2, 0));
        is_old_k0s.then_some("k0s 1.36 refuses to start with a drop-in for containerd 1.x; take Shimwright's runtimes off this node before that upgrade")
    }
}

impl std::fmt::Display for Engine {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Containerd { release, .. } => write!(formatter, "containerd {release}"),
            Self::Crio { release, .. } => write!(formatter, "CRI-O {release}"),
        }
    }
}
