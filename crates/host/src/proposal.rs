//! Works out what a batch of changes would do to the node. It writes nothing.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Arch, Binary, Handler, Name, NodePath, Payload, Variables};
use shimwright_containerd_config::{self as containerd, Config, Edit};

use crate::journal::Swap;
use crate::record::Record;
use crate::root::failed;
use crate::{Change, Error, Host};

/// The link to the live revision. The config names it, so a new revision needs no restart.
pub(crate) const CURRENT: &str = "current";

/// One runtime's place on this node.
pub(crate) struct Placement {
    pub(crate) directory: Utf8PathBuf,
    pub(crate) variables: Variables,
}

impl Host {
    /// A runtime stays where it was first put, even if the install root has changed since.
    pub(crate) fn place(&self, record: &Record, name: &Name) -> Result<Placement, Error> {
        let directory = match record.directories.get(name) {
            Some(claimed) => claimed.path.clone(),
            None => self.install_root.join(name.as_str()),
        };
        let arch = Arch::current().ok_or_else(|| {
            Error::Unsupported(format!(
                "{} is not an architecture of Kubernetes",
                std::env::consts::ARCH
            ))
        })?;
        let release = Utf8Path::new("/proc/sys/kernel/osrelease");
        let kernel = std::fs::read_to_string(release).map_err(failed("read", release))?;
        let root = directory.join(CURRENT).into_string();
        Ok(Placement {
            directory,
            variables: Variables::new(root, arch, kernel.trim().to_owned(), false),
        })
    }

    /// Every handler that `record` puts in the config.
    fn handlers(
        &self,
        record: &Record,
        config: &Config,
    ) -> Result<Vec<containerd::Handler>, Error> {
        let mut handlers = Vec::new();
        for (name, payload) in &record.runtimes {
            let mut placement = self.place(record, name)?;
            placement.variables.systemd_cgroup = config.systemd_cgroup();
            handlers.extend(payload.handlers.iter().filter_map(|it| placement.configure(it)));
        }
        Ok(handlers)
    }

    /// `config` is `None` if the changes do not concern it.
    pub(crate) fn propose(
        &self,
        record: &Record,
        config: Option<&Config>,
        changes: &[&Change],
    ) -> Result<Proposal, Error> {
        let mut next = record.clone();
        let mut swaps = Vec::new();
        for change in changes {
            let name = change.name();
            let old = match change.payload() {
                Some(payload) => next.runtimes.insert(name.clone(), payload.clone()),
                None => next.runtimes.remove(name),
            };
            let (old, new) = (old.as_ref().and_then(files_of), change.payload().and_then(files_of));
            if let Some(directory) = next.directories.get_mut(name) {
                directory.retired.extend(old.map(|revision| (revision, None)));
                directory.retired.retain(|revision, _| Some(revision) != new.as_ref());
            }
            if let Some(revision) = new {
                let path = self.place(record, name)?.directory.join(CURRENT);
                let (before, after) = (self.root.link(&path), Some(revision.as_str().into()));
                swaps.push(Swap::Link { path, before, after });
            }
        }
        let edit = config.map(|config| {
            Ok::<_, Error>(config.edit(&record.config, &self.handlers(&next, config)?)?)
        });
        let edit = edit.transpose()?;
        if let Some(edit) = &edit {
            next.config = edit.footprint.clone();
            let files = edit.changes.iter().cloned();
            swaps.extend(files.map(|it| Swap::File {
                path: it.path,
                before: it.before,
                after: it.after,
            }));
        }
        swaps.retain(Swap::changes_anything);
        Ok(Proposal { next, swaps, edit })
    }
}

/// The revision that names a payload's directory, if it has files.
pub(crate) fn files_of(payload: &Payload) -> Option<shimwright_api::Revision> {
    (!payload.artifacts.is_empty()).then(|| payload.revision())
}

/// What a batch of changes comes to.
pub(crate) struct Proposal {
    pub(crate) next: Record,
    /// The links, and then the config files.
    pub(crate) swaps: Vec<Swap>,
    pub(crate) edit: Option<Edit>,
}

impl Proposal {
    pub(crate) fn changed_config(&self) -> Option<&Edit> {
        self.edit.as_ref().filter(|edit| !edit.changes.is_empty())
    }
}

impl Placement {
    /// A path as the daemon's config has it.
    pub(crate) fn resolve(&self, path: &NodePath) -> Utf8PathBuf {
        self.directory
            .join(CURRENT)
            .join(self.variables.expand(path.as_str()))
            .components()
            .collect()
    }

    /// The same path in another revision's directory, if it is one of the runtime's own.
    pub(crate) fn within(&self, revision: &str, path: &Utf8Path) -> Option<Utf8PathBuf> {
        let inner = path.strip_prefix(self.directory.join(CURRENT)).ok()?;
        Some(self.directory.join(revision).join(inner))
    }

    pub(crate) fn binary(&self, handler: &Handler) -> Option<Utf8PathBuf> {
        match &handler.binary {
            Binary::Shim(shim) => Some(self.resolve(&shim.path)),
            Binary::OciRuntime(runtime) => Some(self.resolve(&runtime.path)),
            Binary::Existing(_) => None,
        }
    }

    fn configure(&self, handler: &Handler) -> Option<containerd::Handler> {
        let (name, path) = (handler.name.as_str(), self.binary(handler)?);
        let mut entry = match &handler.binary {
            Binary::Shim(shim) => containerd::Handler::shim(
                name,
                path.as_str(),
                shim.r#type.as_ref().map(|it| it.as_str()),
            ),
            _ => containerd::Handler::oci_runtime(name, path.as_str()),
        };
        let expand = |patterns: &[shimwright_api::Text]| {
            patterns.iter().map(|pattern| self.variables.expand(pattern.as_str())).collect()
        };
        entry.privileged_without_host_devices = handler.privileged_without_host_devices;
        entry.pod_annotations = expand(&handler.containerd.pod_annotations);
        entry.container_annotations = expand(&handler.containerd.container_annotations);
        entry.options = table(self.variables.expand_options(&handler.containerd.options));
        if let Some(file) = &handler.config_file {
            entry.options.insert("ConfigPath".to_owned(), self.resolve(file).into_string().into());
        }
        Some(entry)
    }
}

fn table(options: shimwright_api::Options) -> toml::Table {
    fn value(option: shimwright_api::OptionValue) -> toml::Value {
        use shimwright_api::OptionValue::{Array, Boolean, Float, Integer, String, Table};

        match option {
            Boolean(flag) => flag.into(),
            Integer(number) => number.into(),
            Float(number) => number.into(),
            String(text) => text.into(),
            Array(items) => toml::Value::Array(items.into_iter().map(value).collect()),
            Table(inner) => table(inner).into(),
        }
    }
    options.0.into_iter().map(|(key, option)| (key, value(option))).collect()
}
