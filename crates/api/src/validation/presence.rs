//! The rules that refuse a field even when it is empty.
//!
//! A typed spec cannot tell an empty field from an absent one, and the API server can. So these
//! rules also look at the JSON of a manifest.

use serde_json::Value;

use crate::spec::messages;
use crate::spec::runtime::NodeRuntimeSpec;
use crate::validation::checks::ensure;
use crate::validation::error::SpecError;
use crate::validation::violations::Violations;

/// Those of these rules that `spec` breaks. `json` is what `spec` was read from, with no null
/// fields.
pub(crate) fn violations(spec: &NodeRuntimeSpec, json: &Value) -> Violations {
    let mut found = Violations::default();
    for (index, class) in spec.classes.iter().enumerate() {
        let has = |field: &str| json["classes"][index].get(field).is_some();
        let has_settings = has("containerd") || has("crio");
        for result in [
            ensure(class.existing.is_none() || !has_settings, messages::EXISTING_IS_BARE),
            ensure(class.starts_pod() || !has("probe"), messages::PROBE_NEEDS_POD),
        ] {
            let result = result.map_err(|rule| SpecError::Class(class.name.clone(), rule));
            found.add(format_args!("/classes/{index}"), result);
        }
    }
    found
}
