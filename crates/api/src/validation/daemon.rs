//! The rules of the daemons' own settings.

use crate::spec::daemon::Registry;
use crate::spec::messages;
use crate::spec::runtime::NodeRuntimeSpec;
use crate::types::text::ConfigText;
use crate::validation::checks::{BrokenRule, all_differ, ensure};
use crate::validation::error::SpecError;
use crate::validation::violations::Violations;

impl NodeRuntimeSpec {
    pub(super) fn check_daemons(&self, found: &mut Violations) {
        let holds = |holds: bool, rule: BrokenRule| ensure(holds, rule).map_err(SpecError::Spec);
        let defaults = self.classes.iter().filter(|class| class.default);
        found.add("/classes", holds(defaults.count() <= 1, messages::ONE_DEFAULT));
        found.add(
            "/requires/runc",
            holds(self.requires.runc.is_none(), messages::RUNC_NEEDS_DEFAULT),
        );
        let registries = &self.containerd.registries;
        for (index, registry) in registries.iter().enumerate() {
            let result = registry.validate().map_err(SpecError::Spec);
            found.add(format_args!("/containerd/registries/{index}"), result);
        }
        let hosts = registries.iter().map(|registry| &registry.host);
        found.add("/containerd/registries", holds(all_differ(hosts), messages::REGISTRIES_DIFFER));
        let result = ensure_toml("containerd.config", self.containerd.config.as_ref());
        found.add("/containerd/config", result);
        found.add("/crio/config", ensure_toml("crio.config", self.crio.config.as_ref()));
    }
}

impl Registry {
    fn validate(&self) -> Result<(), BrokenRule> {
        let bundle = self.ca_bundle.as_ref().map_or("", ConfigText::as_str);
        ensure(!self.mirrors.is_empty() || !bundle.is_empty(), messages::REGISTRY_IS_EMPTY)?;
        let is_public =
            bundle.contains("-----BEGIN CERTIFICATE-----") && !bundle.contains("PRIVATE KEY");
        ensure(bundle.is_empty() || is_public, messages::CA_BUNDLE)?;
        ensure(all_differ(self.mirrors.iter()), messages::REGISTRIES_DIFFER)
    }
}

/// Checks that `text` is TOML. Neither the error nor its source quotes the text, which may hold a
/// password.
fn ensure_toml(field: &'static str, text: Option<&ConfigText>) -> Result<(), SpecError> {
    let text = text.map_or("", ConfigText::as_str);
    let Err(mut cause) = text.parse::<toml::Table>() else { return Ok(()) };
    let before = cause.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let line = before.split('\n').count();
    cause.set_input(None);
    Err(SpecError::Toml { field, line, cause: Box::new(cause) })
}
