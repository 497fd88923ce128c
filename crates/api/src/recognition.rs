//! Tells a file of NodeRuntimes from the other files of a folder.

use serde_json::Value;

use crate::encoding::decode_manifest;
use crate::manifest::{documents, is_ours, objects_in};

/// Whether a file is meant to hold a NodeRuntime. A misspelt kind or `apiVersion` counts. So does a
/// file that cannot be parsed, if it names the kind or the API, so that a broken manifest is refused
/// and another tool's template is not.
pub fn may_hold_runtime(bytes: &[u8]) -> bool {
    // UTF-16 with no byte-order mark decodes as UTF-8, with a NUL beside each letter.
    let text = decode_manifest(bytes).ok().filter(|text| !text.contains('\0'));
    if let Some(Ok(parsed)) = text.map(|text| documents(&text))
        && !parsed.iter().any(Value::is_string)
    {
        return parsed.iter().flat_map(objects_in).any(|(_, object)| is_ours(object));
    }
    let words = String::from_utf8_lossy(bytes).replace('\0', "").to_ascii_lowercase();
    words.contains("noderuntime") || words.contains("shimwright.dev/v")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broken_manifest_is_kept_and_another_tools_file_is_not() {
        let unmarked_utf16 = "kind: NodeRuntime".encode_utf16().flat_map(u16::to_le_bytes);
        assert!(may_hold_runtime(&Vec::from_iter(unmarked_utf16)));
        for ours in [
            "{apiVersion: shimwright.dev/v1alpha1, kind: NodeRuntme}",
            "{apiVersion: shimright.dev/v1, kind: Noderuntime}",
            "{kind: List, items: [{Kind: NodeRuntime}]}",
            "kind: NodeRuntime\nspec: [",
            "kind:NodeRuntime",
        ] {
            assert!(may_hold_runtime(ours.as_bytes()), "{ours}");
        }
        for other in [
            "",
            "resources: [crun.yaml]\npatches: [{target: {kind: NodeRuntime}}]",
            "[{op: remove, path: /spec/debug}]",
            "{{- if .Values.on }}\nkind: Pod\n{{- end }}",
        ] {
            assert!(!may_hold_runtime(other.as_bytes()), "{other}");
        }
    }
}
