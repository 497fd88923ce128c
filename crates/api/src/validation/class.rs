//! The rules of one class.

use std::time::Duration;

use crate::spec::class::{Class, TaintEffect, Toleration, TolerationOperator, Verify};
use crate::spec::messages;
use crate::spec::probe::Probe;
use crate::types::quantity::Quantity;
use crate::types::serialization::is_default;
use crate::types::text::{NodePath, Text};
use crate::validation::checks::{BrokenRule, ensure};

impl Class {
    pub(super) fn has_relative_binary(&self) -> bool {
        let is_relative = |path: &NodePath| !path.as_str().starts_with('/');
        self.shim.as_ref().is_some_and(|shim| is_relative(&shim.path))
            || self.oci_runtime.as_ref().is_some_and(|runtime| is_relative(&runtime.path))
    }

    /// Whether the class's proof starts a Pod under containerd, or under CRI-O.
    pub(super) fn starts_pod(&self) -> bool {
        self.verify != Verify::Handler || self.crio.verify == Some(Verify::Sandbox)
    }

    /// The result of each of the class's own rules.
    pub(super) fn check(&self) -> Vec<Result<(), BrokenRule>> {
        let has_no_settings = is_default(&self.containerd)
            && is_default(&self.crio)
            && self.config_file.is_none()
            && !self.privileged_without_host_devices;
        // CEL cannot look into free-form options, so in a cluster the operator reports a broken
        // rule in the status.
        let has_option = |key: &str| self.containerd.options.0.contains_key(key);
        let clashes = self.oci_runtime.is_some() && has_option("BinaryName")
            || self.config_file.is_some() && has_option("ConfigPath")
            || self.crio.options.0.contains_key("runtime_path");
        let has_no_environment = self.env.is_empty() && self.path.is_empty();
        vec![
            ensure(self.existing.is_none() || has_no_settings, messages::EXISTING_IS_BARE),
            ensure(
                self.config_file.is_none() || self.oci_runtime.is_none(),
                messages::CONFIG_FILE_NEEDS_SHIM,
            ),
            ensure(
                !self.default || self.oci_runtime.is_some(),
                messages::DEFAULT_NEEDS_OCI_RUNTIME,
            ),
            ensure(self.default || self.requires.runc.is_none(), messages::RUNC_NEEDS_DEFAULT),
            ensure(self.overhead.keys().all(is_resource_name), messages::OVERHEAD_KEYS),
            self.probe.validate(),
            ensure(self.starts_pod() || is_default(&self.probe), messages::PROBE_NEEDS_POD),
            ensure(!clashes, messages::OPTION_IS_SET),
            ensure(
                self.existing.is_none() || has_no_environment,
                messages::EXISTING_HAS_NO_ENVIRONMENT,
            ),
            ensure(!self.env.contains_key("PATH"), messages::PATH_IS_A_FIELD),
            self.requires.validate(),
            self.node_selector.validate(),
            self.tolerations.iter().try_for_each(Toleration::validate),
        ]
    }
}

impl Probe {
    fn validate(&self) -> Result<(), BrokenRule> {
        ensure(self.command.is_empty() || self.image.is_some(), messages::PROBE_COMMAND)?;
        let mut names = self.resources.requests.keys().chain(self.resources.limits.keys());
        ensure(names.all(is_resource_name), messages::PROBE_RESOURCES)?;
        // CEL cannot compare amounts within its cost limit, so in a cluster the operator reports a
        // broken rule in the status.
        let is_within_limit =
            |(name, request): (&Text, &Quantity)| match self.resources.limits.get(name) {
                Some(limit) => !request.exceeds(limit),
                None => !name.as_str().contains('/'),
            };
        ensure(self.resources.requests.iter().all(is_within_limit), messages::PROBE_REQUESTS)?;
        ensure(self.memory_limit() >= 16 << 20, messages::PROBE_MEMORY)?;
        ensure(self.time_limit() <= Duration::from_secs(3600), messages::PROBE_TIMEOUT)
    }
}

impl Toleration {
    fn validate(&self) -> Result<(), BrokenRule> {
        let consistent = match self.operator {
            Some(TolerationOperator::Exists) => {
                self.value.as_ref().is_none_or(|value| *value == "")
            }
            Some(TolerationOperator::Equal) | None => {
                self.key.as_ref().is_some_and(|key| *key != "")
            }
        };
        ensure(consistent, messages::TOLERATION_OPERATOR)?;
        let evicts = self.effect == Some(TaintEffect::NoExecute);
        ensure(self.toleration_seconds.is_none() || evicts, messages::TOLERATION_SECONDS)
    }
}

fn is_resource_name(name: &Text) -> bool {
    let name = name.as_str();
    ["cpu", "memory", "ephemeral-storage"].contains(&name)
        || name.starts_with("hugepages-")
        || name.contains('/')
}
