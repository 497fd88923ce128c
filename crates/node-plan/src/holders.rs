//! Whether a change concerns the holders of a runtime's extended resource: the pods that have some of it.

use shimwright_api::{Payload, Probe, Requires, ResourceName, Verify};

/// The resource of `old`, if its holders must be gone before the node gets `new`.
pub(crate) fn resource_to_vacate<'a>(
    old: &'a Payload,
    new: Option<&Payload>,
) -> Option<&'a ResourceName> {
    let resource = &old.device_plugin.as_ref()?.resource;
    if new.is_some_and(|new| spares_holders(old, new)) { None } else { Some(resource) }
}

fn spares_holders(old: &Payload, new: &Payload) -> bool {
    if new.revision() == old.revision() {
        return true;
    }
    // A new revision may restart a service and runs the hook again, even if neither was edited. A
    // holder may depend on whatever those do.
    if !new.services.is_empty() || new.hooks.pre_install.is_some() {
        return false;
    }
    // A lower count drops units that a pod may have. A restarted kubelet admits each pod again, and
    // fails one whose units are no longer on offer, unless their container is running just then.
    let count = |payload: &Payload| payload.device_plugin.as_ref().map(|plugin| plugin.count);
    count(new) >= count(old)
        && without_harmless_fields(new).revision() == without_harmless_fields(old).revision()
}

/// Blanks the fields that only say which nodes qualify, how a change is proven, and how many pods
/// may hold the resource. Every other field counts, also one that is added later.
fn without_harmless_fields(payload: &Payload) -> Payload {
    let mut rest = payload.clone();
    rest.requires = Requires::default();
    rest.checks.clear();
    if let Some(plugin) = &mut rest.device_plugin {
        plugin.count = 0;
    }
    for handler in rest.handlers.iter_mut().chain(&mut rest.unselected).chain(&mut rest.unmet) {
        handler.requires = Requires::default();
        handler.verify = Verify::default();
        handler.probe = Probe::default();
    }
    rest
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn plugin(count: u32) -> Value {
        json!({"resource": "example.com/a", "count": count})
    }

    /// A payload with a file, a handler and two units, and with `fields` in place of its own.
    fn payload(fields: Value) -> Payload {
        let mut payload = json!({
            "files": [{"path": "library", "content": "1"}],
            "handlers": [{"name": "a", "binary": {"shim": {"path": "a"}}}],
            "devicePlugin": plugin(2),
        });
        payload.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        serde_json::from_value(payload).unwrap()
    }

    fn evicts(old: Value, new: Value) -> bool {
        resource_to_vacate(&payload(old), Some(&payload(new))).is_some()
    }

    #[test]
    fn an_edit_of_nothing_that_a_holder_uses_evicts_nobody() {
        let handler = json!({
            "name": "a",
            "binary": {"shim": {"path": "a"}},
            "requires": {"devices": ["/dev/kvm"]},
            "verify": "Handler",
            "probe": {"image": "example.com/probe:1"},
        });
        for edit in [
            json!({"devicePlugin": plugin(3)}),
            json!({"checks": [{"command": ["/bin/true"]}]}),
            json!({"requires": {"kernel": "^6"}}),
            json!({"handlers": [handler]}),
            json!({"handlers": [], "unmet": [handler]}),
        ] {
            assert!(!evicts(json!({}), edit.clone()), "{edit}");
        }
    }

    #[test]
    fn a_lower_count_and_any_other_edit_evict() {
        for edit in [
            json!({"devicePlugin": plugin(1)}),
            json!({"devicePlugin": null}),
            json!({"devicePlugin": {"resource": "example.com/a", "count": 2, "env": {"A": "1"}}}),
            json!({"devicePlugin": plugin(3), "files": [{"path": "library", "content": "2"}]}),
            json!({"debug": true}),
        ] {
            assert!(evicts(json!({}), edit.clone()), "{edit}");
        }
    }

    #[test]
    fn any_new_revision_evicts_if_it_runs_a_service_or_a_hook_again() {
        for old in [
            json!({"services": [{"name": "a", "command": ["library"]}]}),
            json!({"hooks": {"preInstall": {"command": ["library"]}}}),
        ] {
            assert!(!evicts(old.clone(), old.clone()));
            let mut new = old.clone();
            new["devicePlugin"] = plugin(3);
            assert!(evicts(old, new));
        }
    }
}
