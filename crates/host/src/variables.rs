//! The variables whose values can change on one node: `$(kernel)` and `$(systemdCgroup)`.

use shimwright_api::{Name, Payload, Variables};

use crate::daemon::Daemon;
use crate::record::Record;
use crate::{Error, Host};

const KERNEL: &str = "$(kernel)";
const SYSTEMD_CGROUP: &str = "$(systemdCgroup)";

/// Whether a record must be saved.
#[derive(Debug, PartialEq)]
pub(crate) enum Noted {
    Changed,
    Same,
}

/// Looks through all of a value, so that no field can be forgotten.
fn mentions(value: &impl serde::Serialize, variable: &str) -> bool {
    serde_json::to_string(value).is_ok_and(|text| text.contains(variable))
}

pub(crate) fn uses_cgroup_driver(payload: &Payload) -> bool {
    mentions(payload, SYSTEMD_CGROUP)
}

/// Whether a value may expand to something else than it did before on this node.
pub(crate) fn can_vary(value: &impl serde::Serialize) -> bool {
    mentions(value, KERNEL) || mentions(value, SYSTEMD_CGROUP)
}

/// The values of those that a revision's directory depends on. When they change, it is staged again.
pub(crate) fn expansions(payload: &Payload, variables: &Variables) -> Vec<String> {
    let loads: Vec<_> = payload.kernel_modules.iter().map(|set| &set.load).collect();
    let staged = (&payload.artifacts, &payload.files, &payload.replace_containerd, loads);
    [KERNEL, SYSTEMD_CGROUP]
        .into_iter()
        .filter(|variable| mentions(&staged, variable))
        .map(|variable| variables.expand(variable))
        .collect()
}

impl Host {
    /// Notes the node's cgroup driver in `record` if `payload` uses it, so that every placement has
    /// it, also where the daemon cannot be asked.
    pub(crate) async fn note_cgroup_driver(
        &self,
        record: &mut Record,
        name: &Name,
        payload: &Payload,
        daemon: Option<&Daemon>,
    ) -> Result<Noted, Error> {
        if !uses_cgroup_driver(payload) {
            return Ok(Noted::Same);
        }
        let is_changed = match self.systemd_cgroup(daemon).await? {
            true => record.systemd_cgroup.insert(name.clone()),
            false => record.systemd_cgroup.remove(name),
        };
        Ok(if is_changed { Noted::Changed } else { Noted::Same })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use shimwright_api::Arch;

    use super::*;
    use crate::Settings;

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
    fn a_device_plugins_environment_has_the_nodes_cgroup_driver() {
        let scratch = tempfile::tempdir().unwrap();
        let host = Host::new(Settings::new(scratch.path())).unwrap();
        let plugin =
            json!({"resource": "example.com/a", "count": 1, "env": {"DRIVER": "$(systemdCgroup)"}});
        let payload: Payload = serde_json::from_value(json!({"devicePlugin": plugin})).unwrap();
        let name: Name = "a".parse().unwrap();
        let record = Record { systemd_cgroup: [name.clone()].into(), ..Record::default() };
        let placement = host.place(&record, &name, &payload).unwrap();
        let offer = host.offer(&placement, payload.device_plugin.as_ref().unwrap()).unwrap();
        assert_eq!(offer.env["DRIVER"], "true");
    }
}
