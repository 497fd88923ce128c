//! The variables whose values can change on one node: `$(kernel)`, `$(systemdCgroup)` and
//! `$(kubeletRoot)`.

use shimwright_api::{Name, Payload, Variables};

use crate::needs::launched;
use crate::record::Record;

const KERNEL: &str = "$(kernel)";
const SYSTEMD_CGROUP: &str = "$(systemdCgroup)";
const KUBELET_ROOT: &str = "$(kubeletRoot)";

/// Whether `variable` is anywhere in `value`. The value's whole JSON is searched, so that no field
/// can be forgotten.
pub(crate) fn mentions(value: &impl serde::Serialize, variable: &str) -> bool {
    serde_json::to_string(value).is_ok_and(|text| text.contains(variable))
}

/// Whether a payload has `$(systemdCgroup)` anywhere.
pub fn uses_cgroup_driver(payload: &Payload) -> bool {
    mentions(payload, SYSTEMD_CGROUP)
}

/// Whether a payload has `$(kubeletRoot)` anywhere.
pub fn uses_kubelet_root(payload: &Payload) -> bool {
    mentions(payload, KUBELET_ROOT)
}

/// Drops the values that `record` has noted for the runtime `name`, unless its payload uses them. A
/// payload whose `postUninstall` hook is still owed counts too.
pub fn forget_unused_values(record: &mut Record, name: &Name) {
    let payload = record.runtimes.get(name).or(record.leftovers.get(name));
    if !payload.is_some_and(uses_cgroup_driver) {
        record.systemd_cgroup.remove(name);
    }
    if !payload.is_some_and(uses_kubelet_root) {
        record.kubelet_roots.remove(name);
    }
}

/// Whether a value has a variable that can change on one node, as `$(kernel)` does with an upgrade.
pub fn can_vary(value: &impl serde::Serialize) -> bool {
    mentions(value, KERNEL) || mentions(value, SYSTEMD_CGROUP) || mentions(value, KUBELET_ROOT)
}

/// The values of the variables that a revision's files depend on. When these change, the revision
/// is staged again.
pub fn expansions(payload: &Payload, variables: &Variables) -> Vec<String> {
    let loads: Vec<_> = payload.kernel_modules.iter().map(|set| &set.load).collect();
    let launchers: Vec<_> =
        launched(payload).map(|handler| (&handler.binary, &handler.env, &handler.path)).collect();
    let staged =
        (&payload.artifacts, &payload.files, &payload.replace_containerd, loads, launchers);
    [KERNEL, SYSTEMD_CGROUP, KUBELET_ROOT]
        .into_iter()
        .filter(|variable| mentions(&staged, variable))
        .map(|variable| variables.expand(variable))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use shimwright_api::Arch;

    use super::*;

    fn texts(payload: Value) -> Vec<String> {
        let variables = Variables::new("/root".to_owned(), Arch::Amd64, "6.1".to_owned(), true);
        expansions(&serde_json::from_value(payload).unwrap(), &variables)
    }

    #[test]
    fn a_new_kernel_outdates_whatever_is_staged_by_its_name() {
        for payload in [
            json!({"artifacts": [{"url": "https://example.com/$(kernel).tar"}]}),
            json!({"artifacts": [{"image": "example.com/a:1", "from": "$(kernel)"}]}),
            json!({"artifacts": [{"image": "example.com/a:1", "unpack": ["$(kernel).tar"]}]}),
            json!({"files": [{"path": "$(kernel)", "content": "a"}]}),
            json!({"files": [{"path": "a", "copyFrom": "/boot/config-$(kernel)"}]}),
        ] {
            assert_eq!(texts(payload), ["6.1"]);
        }
    }

    #[test]
    fn a_variable_that_only_the_config_has_outdates_no_file() {
        let handler = json!({"name": "a", "binary": {"shim": {"path": "a"}},
            "containerd": {"options": {"SystemdCgroup": "$(systemdCgroup)"}}});
        assert!(texts(json!({"handlers": [handler]})).is_empty());
    }

    #[test]
    fn a_noted_value_stays_only_while_a_payload_uses_it() {
        let name: Name = "a".parse().unwrap();
        let payload = json!({"files": [{"path": "a", "content": "$(kubeletRoot)"}]});
        let mut record = Record::default();
        record.systemd_cgroup.insert(name.clone());
        record.kubelet_roots.insert(name.clone(), "/var/lib/kubelet".into());
        record.leftovers.insert(name.clone(), serde_json::from_value(payload).unwrap());
        forget_unused_values(&mut record, &name);
        assert!(record.systemd_cgroup.is_empty() && record.kubelet_roots.contains_key(&name));
        record.leftovers.clear();
        forget_unused_values(&mut record, &name);
        assert!(record.kubelet_roots.is_empty());
    }
}
