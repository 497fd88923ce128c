//! How many entries each list and each map of a spec may have. The CRD's schema has the same limits.

use std::ops::RangeInclusive;

use crate::spec::class::Class;
use crate::spec::modules::KernelModules;
use crate::spec::requires::Requires;
use crate::spec::rollout::Rollout;
use crate::spec::runtime::NodeRuntimeSpec;
use crate::spec::selector::NodeSelector;
use crate::validation::error::SpecError;

fn ensure_length(
    field: &'static str,
    found: usize,
    allowed: RangeInclusive<usize>,
) -> Result<(), SpecError> {
    if allowed.contains(&found) {
        return Ok(());
    }
    Err(SpecError::Length { field, least: *allowed.start(), most: *allowed.end(), found })
}

impl NodeRuntimeSpec {
    pub(super) fn validate_lengths(&self) -> Result<(), SpecError> {
        ensure_length("artifacts", self.artifacts.len(), 0..=32)?;
        ensure_length("classes", self.classes.len(), 0..=64)?;
        ensure_length("files", self.files.len(), 0..=64)?;
        ensure_length("links", self.links.len(), 0..=16)?;
        ensure_length("snapshotters", self.snapshotters.len(), 0..=8)?;
        ensure_length("services", self.services.len(), 0..=8)?;
        ensure_length("checks", self.checks.len(), 0..=8)?;
        self.requires.validate_lengths()?;
        ensure_length("scheduling.startupTaints", self.scheduling.startup_taints.len(), 0..=8)?;
        ensure_length("scheduling.nodeLabels", self.scheduling.node_labels.len(), 0..=16)?;
        ensure_length("containerd.registries", self.containerd.registries.len(), 0..=16)?;
        for registry in &self.containerd.registries {
            ensure_length("mirrors", registry.mirrors.len(), 0..=8)?;
        }
        self.node_selector.validate_lengths()?;
        self.rollout.validate_lengths()?;
        for artifact in &self.artifacts {
            ensure_length("unpack", artifact.unpack.len(), 0..=32)?;
            ensure_length("kataShims", artifact.kata_shims.len(), 0..=32)?;
        }
        for hook in [&self.hooks.pre_install, &self.hooks.post_uninstall].into_iter().flatten() {
            ensure_length("a command", hook.command.len(), 1..=64)?;
            ensure_length("a hook's env", hook.env.len(), 0..=64)?;
        }
        for job in self.jobs.all() {
            ensure_length("a job's command", job.command.len(), 0..=64)?;
            ensure_length("a job's env", job.env.len(), 0..=64)?;
            ensure_length("a job's nodeSelector", job.node_selector.len(), 0..=16)?;
        }
        for snapshotter in &self.snapshotters {
            ensure_length("a command", snapshotter.command.len(), 1..=64)?;
            ensure_length("a snapshotter's env", snapshotter.env.len(), 0..=64)?;
        }
        for service in &self.services {
            ensure_length("a command", service.command.len(), 1..=64)?;
            ensure_length("a service's env", service.env.len(), 0..=64)?;
            ensure_length("a service's after", service.after.len(), 0..=8)?;
        }
        for check in &self.checks {
            ensure_length("a command", check.command.len(), 1..=64)?;
        }
        if let Some(modules) = &self.kernel_modules {
            modules.validate_lengths()?;
        }
        ensure_length("sysctls", self.sysctls.len(), 0..=64)?;
        ensure_length("hostFiles", self.host_files.len(), 0..=32)?;
        if let Some(plugin) = &self.device_plugin {
            ensure_length("devicePlugin.devices", plugin.devices.len(), 0..=16)?;
            ensure_length("devicePlugin.mounts", plugin.mounts.len(), 0..=16)?;
            ensure_length("devicePlugin.env", plugin.env.len(), 0..=64)?;
        }
        self.classes.iter().try_for_each(Class::validate_lengths)
    }
}

impl Class {
    fn validate_lengths(&self) -> Result<(), SpecError> {
        let Self { containerd, crio, probe, .. } = self;
        ensure_length("aliases", self.aliases.len(), 0..=8)?;
        ensure_length("overhead", self.overhead.len(), 0..=16)?;
        ensure_length("tolerations", self.tolerations.len(), 0..=16)?;
        self.requires.validate_lengths()?;
        ensure_length("containerd.options", containerd.options.0.len(), 0..=64)?;
        ensure_length("podAnnotations", containerd.pod_annotations.len(), 0..=32)?;
        ensure_length("containerAnnotations", containerd.container_annotations.len(), 0..=32)?;
        ensure_length("crio.options", crio.options.0.len(), 0..=64)?;
        ensure_length("allowedAnnotations", crio.allowed_annotations.len(), 0..=32)?;
        ensure_length("probe.command", probe.command.len(), 0..=64)?;
        ensure_length("probe.annotations", probe.annotations.len(), 0..=32)?;
        ensure_length("probe.resources.requests", probe.resources.requests.len(), 0..=16)?;
        ensure_length("probe.resources.limits", probe.resources.limits.len(), 0..=16)?;
        ensure_length("a class's env", self.env.len(), 0..=16)?;
        ensure_length("a class's path", self.path.len(), 0..=8)?;
        self.node_selector.validate_lengths()
    }
}

impl KernelModules {
    fn validate_lengths(&self) -> Result<(), SpecError> {
        ensure_length("mappings", self.mappings.len(), 0..=32)?;
        ensure_length("fromNode", self.from_node.len(), 0..=32)?;
        ensure_length("block", self.block.len(), 0..=32)?;
        ensure_length("upcomingKernels", self.upcoming_kernels.len(), 0..=8)?;
        for mapping in &self.mappings {
            ensure_length("load", mapping.load.len(), 1..=16)?;
            for module in &mapping.load {
                ensure_length("parameters", module.parameters.len(), 0..=64)?;
                ensure_length("replaces", module.replaces.len(), 0..=8)?;
            }
            if let Some(build) = &mapping.build {
                ensure_length("build.args", build.args.len(), 0..=32)?;
                ensure_length("build.secrets", build.secrets.len(), 0..=8)?;
                ensure_length("build.nodeSelector", build.node_selector.len(), 0..=16)?;
            }
        }
        Ok(())
    }
}

impl Rollout {
    fn validate_lengths(&self) -> Result<(), SpecError> {
        ensure_length("rollout.windows", self.windows.len(), 0..=16)?;
        for window in &self.windows {
            ensure_length("a window's days", window.days.len(), 0..=7)?;
        }
        if let Some(canary) = &self.canary {
            canary.node_selector.validate_lengths()?;
        }
        self.hold_for_pods.iter().try_for_each(NodeSelector::validate_lengths)
    }
}

impl NodeSelector {
    fn validate_lengths(&self) -> Result<(), SpecError> {
        ensure_length("matchLabels", self.match_labels.len(), 0..=32)?;
        ensure_length("matchExpressions", self.match_expressions.len(), 0..=32)?;
        for requirement in &self.match_expressions {
            ensure_length("values", requirement.values.len(), 0..=256)?;
        }
        Ok(())
    }
}

impl Requires {
    fn validate_lengths(&self) -> Result<(), SpecError> {
        ensure_length("requires.devices", self.devices.len(), 0..=16)?;
        ensure_length("requires.programs", self.programs.len(), 0..=16)?;
        ensure_length("requires.pciVendors", self.pci_vendors.len(), 0..=8)?;
        ensure_length("requires.anyDevice", self.any_device.len(), 0..=4)
    }
}
