//! The rules of a whole spec, and the order in which its parts are checked.

use std::collections::BTreeSet;

use crate::spec::host_files::HostFile;
use crate::spec::messages;
use crate::spec::runtime::NodeRuntimeSpec;
use crate::spec::scheduling::SchedulingMode;
use crate::validation::checks::{BrokenRule, all_differ, ensure};
use crate::validation::error::SpecError;
use crate::validation::services::{validate_checks, validate_services};

impl NodeRuntimeSpec {
    /// Returns the first rule that the spec breaks.
    pub(crate) fn validate(&self) -> Result<(), SpecError> {
        self.validate_lengths()?;
        for (index, artifact) in self.artifacts.iter().enumerate() {
            artifact.validate().map_err(|rule| SpecError::Artifact(index, rule))?;
        }
        for (index, mapping) in self.mappings().iter().enumerate() {
            mapping.validate().map_err(|rule| SpecError::Mapping(index, rule))?;
        }
        if let Some(modules) = &self.kernel_modules {
            modules.validate().map_err(SpecError::Spec)?;
        }
        for (name, value) in &self.sysctls {
            name.validate(value).map_err(|rule| SpecError::Sysctl(name.clone(), rule))?;
        }
        self.validate_host_files()?;
        if let Some(plugin) = &self.device_plugin {
            plugin.validate().map_err(SpecError::Spec)?;
        }
        for file in &self.files {
            file.validate().map_err(|rule| SpecError::File(file.path.clone(), rule))?;
        }
        self.validate_daemons()?;
        self.validate_jobs().map_err(SpecError::Spec)?;
        self.validate_across_fields().map_err(SpecError::Spec)?;
        self.node_selector.validate().map_err(SpecError::Selector)?;
        self.validate_scheduling().map_err(SpecError::Scheduling)?;
        self.validate_classes()
    }

    fn validate_across_fields(&self) -> Result<(), BrokenRule> {
        self.requires.validate()?;

        let replaces_containerd = self.replace_containerd.is_some();
        let has_mounts =
            self.device_plugin.as_ref().is_some_and(|plugin| !plugin.mounts.is_empty());
        let needs_files = !self.links.is_empty() || replaces_containerd || has_mounts;
        ensure(!needs_files || self.has_files(), messages::OWN_FILES)?;
        ensure(
            !replaces_containerd || self.requires.containerd.is_some(),
            messages::REPLACEMENT_NEEDS_RANGE,
        )?;
        ensure(all_differ(self.links.iter().map(|link| &link.path)), messages::LINKS_DIFFER)?;

        let names = self.snapshotters.iter().map(|snapshotter| &snapshotter.name);
        let sockets = self.snapshotters.iter().map(|snapshotter| &snapshotter.socket);
        ensure(all_differ(names) && all_differ(sockets), messages::SNAPSHOTTERS_DIFFER)?;
        validate_services(&self.services, self.has_files())?;
        validate_checks(&self.checks, self.has_files())?;

        ensure(self.content_chars() <= messages::MAX_CONTENT_CHARS, messages::TOO_MUCH_CONTENT)
    }

    /// Keeps the Secrets that sign and push away from `jobs`. A job may run on any node, and root
    /// on that node can read the job's Secret.
    fn validate_jobs(&self) -> Result<(), BrokenRule> {
        let for_jobs = BTreeSet::from_iter(self.jobs.all().flat_map(|job| &job.secret_ref));
        let builds = self.mappings().iter().filter_map(|mapping| mapping.build.as_ref());
        let mut guarded =
            builds.flat_map(|build| build.signing_secret_ref.iter().chain(&build.push_secret_ref));
        ensure(!guarded.any(|secret| for_jobs.contains(secret)), messages::JOB_READS_SECRET)
    }

    fn validate_host_files(&self) -> Result<(), SpecError> {
        let mut paths = BTreeSet::new();
        for file in &self.host_files {
            let in_file = |rule| SpecError::HostFile(file.path.clone(), rule);
            ensure(!HostFile::is_protected(file.path.as_str()), messages::PROTECTED_PATH)
                .map_err(in_file)?;
            ensure(paths.insert(file.plain_path()), messages::HOST_FILES_DIFFER)
                .map_err(in_file)?;
        }
        Ok(())
    }

    fn validate_scheduling(&self) -> Result<(), BrokenRule> {
        if self.scheduling.mode == SchedulingMode::NodeSelector {
            let has_expressions = !self.node_selector.match_expressions.is_empty()
                || self
                    .classes
                    .iter()
                    .any(|class| !class.node_selector.match_expressions.is_empty());
            let has_labels = !self.node_selector.match_labels.is_empty();
            ensure(has_labels && !has_expressions, messages::MODE_NEEDS_LABELS)?;
        }
        ensure(all_differ(self.scheduling.startup_taints.iter()), messages::TAINTS_DIFFER)?;
        let mut keys = self.scheduling.node_labels.keys();
        ensure(keys.all(|key| !key.as_str().contains("shimwright.dev/")), messages::NODE_LABEL_KEYS)
    }

    fn validate_classes(&self) -> Result<(), SpecError> {
        let mut names = BTreeSet::new();
        let mut handlers = BTreeSet::new();
        for class in &self.classes {
            let in_class = |rule| SpecError::Class(class.name.clone(), rule);
            class.validate().map_err(in_class)?;
            let can_have_binary = self.has_files() || !class.has_relative_binary();
            ensure(can_have_binary, messages::PATH_NEEDS_FILES).map_err(in_class)?;
            let has_new_names = class.names().all(|name| names.insert(name));
            ensure(has_new_names, messages::NAMES_DIFFER).map_err(in_class)?;
            ensure(handlers.insert(class.handler()), messages::HANDLERS_DIFFER)
                .map_err(in_class)?;
        }
        Ok(())
    }

    fn has_files(&self) -> bool {
        !(self.artifacts.is_empty() && self.files.is_empty())
    }
}
