//! The rules of a spec's parts, other than its classes.

use std::collections::BTreeSet;

use crate::spec::artifact::Artifact;
use crate::spec::device_plugin::DevicePlugin;
use crate::spec::files::File;
use crate::spec::messages;
use crate::spec::modules::{KernelMapping, KernelModules};
use crate::spec::requires::Requires;
use crate::spec::selector::{NodeSelector, Requirement, SelectorOperator};
use crate::types::arch::Arch;
use crate::types::text::{ModuleName, TEMPLATE_RULE};
use crate::validation::checks::{BrokenRule, all_differ, ensure};

impl Artifact {
    pub(super) fn validate(&self) -> Result<(), BrokenRule> {
        match (&self.url, &self.image, &self.digest) {
            (Some(_), None, digest) => {
                ensure(self.signature.is_none(), messages::URL_IS_UNSIGNED)?;
                ensure(digest.is_some(), messages::URL_NEEDS_DIGEST)
            }
            (None, Some(_), None) => Ok(()),
            (None, Some(image), Some(digest)) => ensure(
                !image.as_str().contains('@') && digest.canonical().as_str().starts_with("sha256:"),
                messages::ONE_DIGEST,
            ),
            _ => Err(messages::ONE_SOURCE),
        }
    }
}

impl KernelModules {
    pub(super) fn validate(&self) -> Result<(), BrokenRule> {
        let named = self.mappings.len() + self.from_node.len() + self.block.len();
        ensure(named > 0, messages::NO_MODULES)?;
        // Several mappings may load one module, each for its own kernels, so a set drops those
        // repeats.
        let loads = self.mappings.iter().flat_map(|mapping| &mapping.load);
        let from_images = BTreeSet::from_iter(loads.map(|module| module.name.in_kernel()));
        let of_node = self.from_node.iter().chain(&self.block).map(ModuleName::in_kernel);
        ensure(all_differ(of_node.chain(from_images)), messages::ONE_USE_OF_MODULE)?;
        let is_needed = |name: &ModuleName| matches!(name.as_str(), "overlay" | "veth");
        ensure(!self.block.iter().any(is_needed), messages::PODS_NEED_MODULE)?;
        ensure(!self.replaced().any(is_needed), messages::PODS_NEED_REPLACED)?;
        self.validate_replaced()?;
        self.validate_builds()
    }

    fn replaced(&self) -> impl Iterator<Item = &ModuleName> {
        self.mappings.iter().flat_map(|mapping| &mapping.load).flat_map(|module| &module.replaces)
    }

    fn validate_replaced(&self) -> Result<(), BrokenRule> {
        let loads = self.mappings.iter().flat_map(|mapping| &mapping.load);
        let others = loads.map(|module| &module.name).chain(&self.from_node).chain(&self.block);
        let others = BTreeSet::from_iter(others.map(ModuleName::in_kernel));
        let has_other_use = self.replaced().any(|name| others.contains(&name.in_kernel()));
        ensure(!has_other_use, messages::REPLACED_ONLY)
    }

    /// Checks the builds' Secrets across all mappings, since one mapping could give a node or a
    /// Dockerfile the Secret that another signs or pushes with.
    fn validate_builds(&self) -> Result<(), BrokenRule> {
        let builds = || self.mappings.iter().filter_map(|mapping| mapping.build.as_ref());
        let for_dockerfiles = BTreeSet::from_iter(builds().flat_map(|build| &build.secrets));
        for build in builds() {
            ensure(all_differ(build.secrets.iter()), messages::BUILD_SECRETS_DIFFER)?;
            let mut guarded = build.signing_secret_ref.iter().chain(&build.push_secret_ref);
            let is_exposed = guarded.any(|secret| for_dockerfiles.contains(secret));
            ensure(!is_exposed, messages::DOCKERFILE_READS_SECRETS)?;
            if build.signing_secret_ref.is_some() {
                ensure(!build.node_selector.is_empty(), messages::SIGNING_NEEDS_SELECTOR)?;
                let mut for_nodes = self.mappings.iter().map(|mapping| &mapping.secret_ref);
                let is_pulled_with = for_nodes.any(|secret| *secret == build.signing_secret_ref);
                ensure(!is_pulled_with, messages::SIGNING_SECRET_DIFFERS)?;
            }
        }
        Ok(())
    }
}

impl KernelMapping {
    pub(super) fn validate(&self) -> Result<(), BrokenRule> {
        ensure(regex_lite::Regex::new(self.regexp.as_str()).is_ok(), messages::MAPPING_PATTERN)?;
        ensure(
            all_differ(self.load.iter().map(|module| module.name.in_kernel())),
            messages::MODULES_DIFFER,
        )?;
        ensure(self.image.expand("6.1.0", Arch::Amd64).is_ok(), TEMPLATE_RULE)?;
        let push_secret = self.build.as_ref().and_then(|build| build.push_secret_ref.as_ref());
        ensure(
            push_secret.is_none() || push_secret != self.secret_ref.as_ref(),
            messages::PUSH_SECRET_DIFFERS,
        )?;
        let image = self.image.as_str();
        let is_per_kernel = image.contains("$(kernel)") && !image.contains('@');
        ensure(self.build.is_none() || is_per_kernel, messages::BUILD_NEEDS_KERNEL)
    }
}

impl DevicePlugin {
    pub(super) fn validate(&self) -> Result<(), BrokenRule> {
        ensure(!self.resource.as_str().contains("kubernetes.io/"), messages::RESOURCE_IS_EXTENDED)?;
        ensure((1..=Self::MAX_COUNT).contains(&self.count), messages::COUNT_RANGE)
    }
}

impl File {
    pub(super) fn validate(&self) -> Result<(), BrokenRule> {
        ensure(self.content.is_some() != self.copy_from.is_some(), messages::ONE_CONTENT)?;
        ensure(!self.optional || self.copy_from.is_some(), messages::OPTIONAL_COPY)?;
        ensure(!self.kata_config || self.copy_from.is_some(), messages::KATA_CONFIG_COPY)
    }
}

impl Requires {
    pub(super) fn validate(&self) -> Result<(), BrokenRule> {
        ensure(matches!(self.cgroup_version, None | Some(1 | 2)), messages::CGROUP_VERSION)?;
        ensure(
            self.cgroup_version_for.is_none() || self.cgroup_version.is_some(),
            messages::DRIVER_NEEDS_VERSION,
        )?;
        ensure(
            self.kernel_pattern().is_none_or(|pattern| pattern.is_ok()),
            messages::KERNEL_PATTERN,
        )
    }
}

impl NodeSelector {
    pub(super) fn validate(&self) -> Result<(), BrokenRule> {
        self.match_expressions.iter().try_for_each(Requirement::validate)
    }
}

impl Requirement {
    fn validate(&self) -> Result<(), BrokenRule> {
        let takes_values = matches!(self.operator, SelectorOperator::In | SelectorOperator::NotIn);
        ensure(takes_values != self.values.is_empty(), messages::VALUES_MATCH_OPERATOR)
    }
}
