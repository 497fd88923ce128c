//! What a rollback makes of a spec. No I/O.

use serde_json::{Map, Value};

/// The fields that say where and how fast a runtime goes, and not what it is. A rollback leaves
/// them, as `kubectl rollout undo` leaves a Deployment's replicas and strategy.
pub(super) const STEERING: [&str; 4] = ["nodeSelector", "removal", "rollout", "scheduling"];

/// The `earlier` spec, with the steering of the `present` one. A class that is in both keeps its
/// present `nodeSelector` too.
pub(super) fn restored(present: &Value, earlier: &Value) -> Value {
    let mut spec = earlier.as_object().cloned().unwrap_or_default();
    for field in STEERING {
        keep(field, present, &mut spec);
    }
    let classes = spec.get_mut("classes").and_then(Value::as_array_mut);
    for class in classes.into_iter().flatten() {
        let mut present_classes = present["classes"].as_array().into_iter().flatten();
        if let Some(same) = present_classes.find(|other| other["name"] == class["name"])
            && let Some(class) = class.as_object_mut()
        {
            keep("nodeSelector", same, class);
        }
    }
    Value::Object(spec)
}

/// Gives `field` the value that it has in `present`, or takes it out if it has none there.
fn keep(field: &str, present: &Value, next: &mut Map<String, Value>) {
    match present.get(field) {
        Some(value) => next.insert(field.to_owned(), value.clone()),
        None => next.remove(field),
    };
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_installed_goes_back_and_where_and_how_fast_stays() {
        let pool = |name: &str| json!({"matchLabels": {"pool": name}});
        let earlier = json!({
            "version": "1", "debug": true, "nodeSelector": pool("old"), "rollout": {"paused": true},
            "classes": [{"name": "a", "shim": {"path": "old"}}, {"name": "b", "nodeSelector": pool("b")}],
        });
        let present = json!({
            "version": "2", "sysctls": {"a.b": "1"}, "nodeSelector": pool("new"),
            "classes": [{"name": "a", "shim": {"path": "new"}, "nodeSelector": pool("a")}],
        });
        let expected = json!({
            "version": "1", "debug": true, "nodeSelector": pool("new"),
            "classes": [
                {"name": "a", "shim": {"path": "old"}, "nodeSelector": pool("a")},
                {"name": "b", "nodeSelector": pool("b")},
            ],
        });
        assert_eq!(restored(&present, &earlier), expected);
    }
}
