//! The rules that refuse a field even when it is empty.
//!
//! A typed spec cannot tell an empty field from an absent one, and the API server can. So these
//! rules also look at the JSON of a manifest.

use serde_json::Value;

use crate::spec::messages;
use crate::spec::runtime::NodeRuntimeSpec;
use crate::validation::checks::{BrokenRule, ensure};
use crate::validation::error::SpecError;

/// Returns the first of these rules that `spec` breaks. `json` is what `spec` was read from, with
/// no null fields.
pub(crate) fn validate(spec: &NodeRuntimeSpec, json: &Value) -> Result<(), SpecError> {
    for (index, class) in spec.classes.iter().enumerate() {
        let in_class = |rule: BrokenRule| SpecError::Class(class.name.clone(), rule);
        let has = |field: &str| json["classes"][index].get(field).is_some();
        let has_settings = has("containerd") || has("crio");
        ensure(class.existing.is_none() || !has_settings, messages::EXISTING_IS_BARE)
            .map_err(in_class)?;
        ensure(class.starts_pod() || !has("probe"), messages::PROBE_NEEDS_POD).map_err(in_class)?;
    }
    Ok(())
}
