//! The Secrets that a runtime's builds keep from nodes and from Dockerfiles.

use std::collections::BTreeSet;

use serde_json::Value;

/// The names of the Secrets with which a runtime's builds sign and push.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct GuardedSecrets {
    signing: BTreeSet<String>,
    pushing: BTreeSet<String>,
}

impl GuardedSecrets {
    /// Finds the Secrets in a spec's `kernelModules`. That is read as plain JSON, so that the
    /// Secrets stay protected even when the spec cannot be parsed.
    pub fn in_modules(kernel_modules: &Value) -> Self {
        let named_by = |field: &str| -> BTreeSet<String> {
            let mappings = kernel_modules["mappings"].as_array().into_iter().flatten();
            let names = mappings.filter_map(|mapping| mapping["build"][field].as_str());
            names.map(str::to_owned).collect()
        };
        Self { signing: named_by("signingSecretRef"), pushing: named_by("pushSecretRef") }
    }

    /// Whether a build signs or pushes with this Secret.
    pub fn contains(&self, secret: &str) -> bool {
        self.signs_with(secret) || self.pushing.contains(secret)
    }

    pub(crate) fn signs_with(&self, secret: &str) -> bool {
        self.signing.contains(secret)
    }
}
