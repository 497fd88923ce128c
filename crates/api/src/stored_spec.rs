//! A spec, as a runtime's history keeps it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use crate::types::pin::Pin;
use crate::types::text::Revision;

/// The `data` of the ControllerRevision that a [`HistoryEntry`](crate::HistoryEntry) names.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StoredSpec {
    /// The spec as it was written. It is not parsed, so that it keeps the fields of any release.
    pub spec: Value,
    /// The digests that the spec's images had.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Pin>,
}

impl StoredSpec {
    /// A spec, and the digests of its images.
    pub fn new(spec: Value, images: Vec<Pin>) -> Self {
        Self { spec, images }
    }

    /// 16 hex digits that tell whether a spec must be stored anew. `rollout` is left out, so that a
    /// pause stores nothing.
    pub fn fingerprint(spec: &Value, revision: &Revision) -> String {
        let mut fields = spec.as_object().cloned().unwrap_or_default();
        fields.remove("rollout");
        let mut hashed = json!([revision, fields]);
        hashed.sort_all_objects();
        hex::encode(&Sha256::digest(hashed.to_string())[..8])
    }

    /// The spec with a `digest` beside each tag, so that it gives the same revision wherever the
    /// tag points now.
    pub fn into_pinned(self) -> Value {
        let Self { mut spec, images } = self;
        let artifacts = spec.get_mut("artifacts").and_then(Value::as_array_mut);
        for artifact in artifacts.into_iter().flatten() {
            let Some(image) = artifact["image"].as_str() else { continue };
            if artifact["digest"].is_null()
                && !image.contains('@')
                && let Some(pin) = images.iter().find(|pin| pin.image == image)
            {
                artifact["digest"] = json!(pin.digest);
            }
        }
        spec
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::runtime::NodeRuntimeSpec;

    #[test]
    fn a_tag_comes_back_with_the_digest_that_it_had_and_so_with_its_revision() {
        let payload = |spec: Value| {
            serde_json::from_value::<NodeRuntimeSpec>(spec).unwrap().payload().unwrap()
        };
        let pinned_by_name = format!("b@sha256:{:064}", 2);
        let spec = json!({"artifacts": [{"image": "a:1"}, {"image": pinned_by_name}]});
        let pin = Pin::new("a:1".parse().unwrap(), format!("sha256:{:064}", 1).parse().unwrap());
        let installed = payload(spec.clone()).pinned(&[pin]);

        let restored = StoredSpec::new(spec, installed.pins()).into_pinned();
        assert_eq!(restored["artifacts"][1], json!({"image": pinned_by_name}));
        assert_eq!(payload(restored).revision(), installed.revision());
    }
}
