//! The rules of a whole spec, and the order in which its parts are checked.

use std::collections::BTreeSet;

use crate::spec::host_files::HostFile;
use crate::spec::messages;
use crate::spec::runtime::NodeRuntimeSpec;
use crate::spec::scheduling::SchedulingMode;
use crate::types::pointer;
use crate::validation::checks::{BrokenRule, all_differ, ensure};
use crate::validation::error::SpecError;
use crate::validation::services::{validate_checks, validate_services};
use crate::validation::violations::Violations;

impl NodeRuntimeSpec {
    /// Returns the first rule that the spec breaks.
    pub(crate) fn validate(&self) -> Result<(), SpecError> {
        self.violations().first()
    }

    /// The rules that the spec breaks, each with the part that breaks it.
    pub(crate) fn violations(&self) -> Violations {
        let mut found = Violations::default();
        found.add("", self.validate_lengths());
        for (index, artifact) in self.artifacts.iter().enumerate() {
            let result = artifact.validate().map_err(|rule| SpecError::Artifact(index, rule));
            found.add(format_args!("/artifacts/{index}"), result);
        }
        for (index, mapping) in self.mappings().iter().enumerate() {
            let result = mapping.validate().map_err(|rule| SpecError::Mapping(index, rule));
            found.add(format_args!("/kernelModules/mappings/{index}"), result);
        }
        if let Some(modules) = &self.kernel_modules {
            found.add("/kernelModules", modules.validate().map_err(SpecError::Spec));
        }
        for (name, value) in &self.sysctls {
            let result = name.validate(value).map_err(|rule| SpecError::Sysctl(name.clone(), rule));
            found.add(format_args!("/sysctls/{}", pointer::escape(name.as_str())), result);
        }
        self.check_host_files(&mut found);
        if let Some(plugin) = &self.device_plugin {
            found.add("/devicePlugin", plugin.validate().map_err(SpecError::Spec));
        }
        for (index, file) in self.files.iter().enumerate() {
            let result = file.validate().map_err(|rule| SpecError::File(file.path.clone(), rule));
            found.add(format_args!("/files/{index}"), result);
        }
        self.check_daemons(&mut found);
        found.add("/jobs", self.validate_jobs().map_err(SpecError::Spec));
        self.check_across_fields(&mut found);
        found.add("/nodeSelector", self.node_selector.validate().map_err(SpecError::Selector));
        found.add("/scheduling", self.validate_scheduling().map_err(SpecError::Scheduling));
        found.add("/rollout", self.rollout.validate().map_err(SpecError::Rollout));
        self.check_classes(&mut found);
        found
    }

    fn check_across_fields(&self, found: &mut Violations) {
        let mut add = |at: &str, result: Result<(), BrokenRule>| {
            found.add(at, result.map_err(SpecError::Spec));
        };
        add("/requires", self.requires.validate());

        let replaces_containerd = self.replace_containerd.is_some();
        let has_mounts =
            self.device_plugin.as_ref().is_some_and(|plugin| !plugin.mounts.is_empty());
        let needs_files = !self.links.is_empty() || replaces_containerd || has_mounts;
        add("", ensure(!needs_files || self.has_files(), messages::OWN_FILES));
        let has_range = !replaces_containerd || self.requires.containerd.is_some();
        add("/replaceContainerd", ensure(has_range, messages::REPLACEMENT_NEEDS_RANGE));
        let paths = self.links.iter().map(|link| &link.path);
        add("/links", ensure(all_differ(paths), messages::LINKS_DIFFER));

        let names = self.snapshotters.iter().map(|snapshotter| &snapshotter.name);
        let sockets = self.snapshotters.iter().map(|snapshotter| &snapshotter.socket);
        let are_distinct = all_differ(names) && all_differ(sockets);
        add("/snapshotters", ensure(are_distinct, messages::SNAPSHOTTERS_DIFFER));
        add("/services", validate_services(&self.services, self.has_files()));
        add("/checks", validate_checks(&self.checks, self.has_files()));

        let fits = self.content_chars() <= messages::MAX_CONTENT_CHARS;
        add("/files", ensure(fits, messages::TOO_MUCH_CONTENT));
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

    fn check_host_files(&self, found: &mut Violations) {
        let mut paths = BTreeSet::new();
        for (index, file) in self.host_files.iter().enumerate() {
            for result in [
                ensure(!HostFile::is_protected(file.path.as_str()), messages::PROTECTED_PATH),
                ensure(paths.insert(file.plain_path()), messages::HOST_FILES_DIFFER),
            ] {
                let result = result.map_err(|rule| SpecError::HostFile(file.path.clone(), rule));
                found.add(format_args!("/hostFiles/{index}/path"), result);
            }
        }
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

    fn check_classes(&self, found: &mut Violations) {
        let mut names = BTreeSet::new();
        let mut handlers = BTreeSet::new();
        for (index, class) in self.classes.iter().enumerate() {
            let can_have_binary = self.has_files() || !class.has_relative_binary();
            let has_new_names = class.names().all(|name| names.insert(name));
            let binaries =
                [class.shim.is_some(), class.oci_runtime.is_some(), class.existing.is_some()];
            let has_one_binary = binaries.into_iter().filter(|is_set| *is_set).count() == 1;
            let results = class.check().into_iter().chain([
                ensure(can_have_binary, messages::PATH_NEEDS_FILES),
                ensure(has_new_names, messages::NAMES_DIFFER),
                ensure(handlers.insert(class.handler()), messages::HANDLERS_DIFFER),
                ensure(has_one_binary, messages::ONE_BINARY),
            ]);
            for result in results {
                let result = result.map_err(|rule| SpecError::Class(class.name.clone(), rule));
                found.add(format_args!("/classes/{index}"), result);
            }
        }
    }

    fn has_files(&self) -> bool {
        !(self.artifacts.is_empty() && self.files.is_empty())
    }
}
