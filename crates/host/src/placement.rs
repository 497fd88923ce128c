//! One runtime's place on this node, and its handlers as each daemon's config has them.

use std::collections::BTreeMap;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{
    Arch, Binary, Handler, Name, NodePath, Options, Payload, Revision, Text, VariableName,
    Variables, Word,
};
use {shimwright_containerd_config as containerd, shimwright_crio_config as crio};

use crate::daemon::unsupported;
use crate::record::Record;
use crate::root::failed;
use crate::service::on_node::Program;
use crate::{Error, Host, salvage};

/// The link to the live revision. The config names it, so a new revision needs no restart.
pub(crate) const CURRENT: &str = "current";

pub(crate) struct Placement {
    pub(crate) directory: Utf8PathBuf,
    /// As the daemon's config has them.
    pub(crate) variables: Variables,
    revision: Option<Revision>,
}

/// The revision that names a payload's directory, if it has files.
pub(crate) fn files_of(payload: &Payload) -> Option<Revision> {
    if salvage::is_salvaged(payload) {
        return salvage::revision_of(payload);
    }
    let is_bare = payload.artifacts.is_empty()
        && payload.files.is_empty()
        && payload.kernel_modules.is_empty();
    (!is_bare).then(|| payload.revision())
}

/// The kernel's release.
pub(crate) fn kernel() -> Result<String, Error> {
    let path = Utf8Path::new("/proc/sys/kernel/osrelease");
    std::fs::read_to_string(path).map(|it| it.trim().to_owned()).map_err(failed("read", path))
}

impl Host {
    /// A runtime stays where it was first put, even if the install root has changed since.
    pub(crate) fn place(
        &self,
        record: &Record,
        name: &Name,
        payload: &Payload,
    ) -> Result<Placement, Error> {
        let directory = match record.directories.get(name) {
            Some(claimed) => claimed.path.clone(),
            None if files_of(payload).is_some() => self.install_root()?.join(name.as_str()),
            None => Utf8PathBuf::from("/nonexistent"),
        };
        let Some(arch) = Arch::current() else {
            return unsupported(format!(
                "{} is not an architecture of Kubernetes",
                std::env::consts::ARCH
            ));
        };
        let root = directory.join(CURRENT).into_string();
        let systemd_cgroup = record.systemd_cgroup.contains(name);
        let mut variables = Variables::new(root, arch, kernel()?, systemd_cgroup);
        variables.debug = payload.debug;
        Ok(Placement { directory, variables, revision: files_of(payload) })
    }

    /// What `describe` makes of each handler of `record`.
    pub(crate) fn handlers<T>(
        &self,
        record: &Record,
        systemd_cgroup: bool,
        describe: impl Fn(&Placement, &Handler) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        let mut handlers = Vec::new();
        for (name, payload) in &record.runtimes {
            let mut placement = self.place(record, name, payload)?;
            placement.variables.systemd_cgroup = systemd_cgroup;
            handlers.extend(payload.handlers.iter().filter_map(|it| describe(&placement, it)));
        }
        Ok(handlers)
    }
}

impl Placement {
    /// A path as the daemon's config has it.
    pub(crate) fn resolve(&self, path: &NodePath) -> Utf8PathBuf {
        self.inside(path.as_str())
    }

    /// A path that, unless it is absolute, is in the live revision.
    pub(crate) fn inside(&self, path: &str) -> Utf8PathBuf {
        self.directory.join(CURRENT).join(self.variables.expand(path)).components().collect()
    }

    /// The same path in this revision's own directory, if it is one of the runtime's.
    pub(crate) fn staged(&self, path: &Utf8Path) -> Option<Utf8PathBuf> {
        Some(self.own_directory().join(path.strip_prefix(self.directory.join(CURRENT)).ok()?))
    }

    pub(crate) fn own_directory(&self) -> Utf8PathBuf {
        self.directory.join(self.revision.as_ref().map_or(CURRENT, Revision::as_str))
    }

    /// For what belongs to this revision, whether that is live or not.
    pub(crate) fn own_variables(&self) -> Variables {
        let mut variables = self.variables.clone();
        variables.root = self.own_directory().into_string();
        variables
    }

    /// A command of this revision's.
    pub(crate) fn program(&self, command: &[Word], env: &BTreeMap<VariableName, Word>) -> Program {
        let variables = self.own_variables();
        let mut words = command.iter().map(|it| variables.expand(it.as_str()));
        let mut program = Program::new(
            self.own_directory().join(words.next().unwrap_or_default()),
            words.collect(),
        );
        program
            .environment
            .extend(env.iter().map(|(key, it)| (key.to_string(), variables.expand(it.as_str()))));
        program
    }

    pub(crate) fn binary(&self, handler: &Handler) -> Option<Utf8PathBuf> {
        match &handler.binary {
            Binary::Shim(shim) => Some(self.resolve(&shim.path)),
            Binary::OciRuntime(runtime) => Some(self.resolve(&runtime.path)),
            Binary::Existing(_) => None,
        }
    }

    pub(crate) fn for_containerd(&self, handler: &Handler) -> Option<containerd::Handler> {
        let (name, path) = (handler.name.as_str(), self.binary(handler)?);
        let mut entry = match &handler.binary {
            Binary::Shim(shim) => containerd::Handler::shim(
                name,
                path.as_str(),
                shim.r#type.as_ref().map(|it| it.as_str()),
            ),
            _ => containerd::Handler::oci_runtime(name, path.as_str()),
        };
        entry.adopt = handler.adopt;
        entry.privileged_without_host_devices = handler.privileged_without_host_devices;
        entry.pod_annotations = self.expand_all(&handler.containerd.pod_annotations);
        entry.container_annotations = self.expand_all(&handler.containerd.container_annotations);
        entry.snapshotter = handler.containerd.snapshotter.as_ref().map(Name::to_string);
        entry.options = table(self.variables.expand_options(&handler.containerd.options));
        if let Some(file) = &handler.config_file {
            entry.options.insert("ConfigPath".to_owned(), self.resolve(file).into_string().into());
        }
        Some(entry)
    }

    pub(crate) fn for_crio(&self, handler: &Handler) -> Option<crio::Handler> {
        let (name, path) = (handler.name.as_str(), self.binary(handler)?);
        let mut entry = match &handler.binary {
            Binary::Shim(_) => crio::Handler::shim(name, path.as_str()),
            _ => crio::Handler::oci_runtime(name, path.as_str()),
        };
        entry.config_file = handler.config_file.as_ref().map(|it| self.resolve(it).into_string());
        entry.adopt = handler.adopt;
        entry.privileged_without_host_devices = handler.privileged_without_host_devices;
        entry.allowed_annotations = self.expand_all(&handler.crio.allowed_annotations);
        entry.options = table(self.variables.expand_options(&handler.crio.options));
        Some(entry)
    }

    fn expand_all(&self, texts: &[Text]) -> Vec<String> {
        texts.iter().map(|text| self.variables.expand(text.as_str())).collect()
    }
}

fn table(options: Options) -> toml::Table {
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
