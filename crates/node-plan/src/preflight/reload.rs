//! Whether a reload of systemd would take a device from a running container.
//!
//! With the systemd cgroup driver each container is a scope unit, and a reload sets its cgroup back
//! to the devices that the unit lists. NVIDIA's are missing from that list in two cases:
//!
//! - NVIDIA's hook writes them straight to the cgroup, so they are not in the container's spec.
//! - They are in the spec, but have no link in `/dev/char`. runc then leaves them out on systemd
//!   before 240, and runc 1.1.3 to 1.1.6 may do so on any systemd.
//!
//! The unit's own list shows both cases, whatever the OCI runtime and its release.
//!
//! A change waits for such a container. An undo cannot, so it puts the reload off, unless the node
//! could start no pod without it.

use crate::check::default_snapshotter_in_config;
use crate::files::NodeFiles;
use crate::record::{Record, ServiceAction, ServiceId, Step};
use crate::sequence::is_drop_in;
use crate::services::installed;

/// The services that `steps` stop. Their undo starts those again, which needs systemd to have their old
/// units.
pub fn stopped_services(steps: &[Step]) -> Vec<&ServiceId> {
    let mut stopped = Vec::new();
    for step in steps {
        if let Step::Service(change) = step
            && matches!(change.action, ServiceAction::Stop | ServiceAction::StopLast)
        {
            stopped.push(&change.service);
        }
    }
    stopped
}

/// Whether the undo of `steps` may put its reload off. `record` and `files` are as the undo has left
/// them. With its drop-in still in systemd's memory, the daemon would start from the failed command.
pub fn may_put_off(steps: &[Step], record: &Record, files: &dyn NodeFiles) -> bool {
    let serves_all = |service: &ServiceId| serves_every_pod(service, record, files);
    !steps.iter().filter_map(Step::as_swap).any(is_drop_in)
        && !stopped_services(steps).into_iter().any(serves_all)
}

/// Whether pods of no class may need `service`, as it is behind the default snapshotter or handler.
pub fn serves_every_pod(service: &ServiceId, record: &Record, files: &dyn NodeFiles) -> bool {
    if let Some(name) = service.as_snapshotter()
        && default_snapshotter_in_config(record, files).as_ref() == Some(name)
    {
        return true;
    }
    record.runtimes.iter().any(|(runtime, payload)| {
        let is_default =
            payload.default_handler().is_some() || payload.serves_default_snapshotter();
        is_default && installed(record, runtime, payload).contains(service)
    })
}

/// A character device that a container has in its `/dev`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CharDevice {
    /// Its file's name, such as `nvidia0`.
    pub name: String,
    /// Its major number.
    pub major: u64,
    /// Its minor number.
    pub minor: u64,
}

/// What systemd knows of the devices that a unit may use.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeviceRules {
    /// The unit's `DevicePolicy`: `auto`, `closed` or `strict`.
    pub policy: String,
    /// The unit's `DeviceAllow`: a device or a group of them, and some of the letters `rwm`.
    pub allowed: Vec<(String, String)>,
}

impl DeviceRules {
    /// Whether the unit's processes could still open `device` after a reload.
    pub fn allow(&self, device: &CharDevice) -> bool {
        if self.policy == "auto" && self.allowed.is_empty() {
            return true;
        }
        let CharDevice { name, major, minor } = device;
        let spellings = [
            format!("/dev/char/{major}:{minor}"),
            format!("/dev/{name}"),
            format!("char-{major}"),
            "char-*".to_owned(),
        ];
        // Every container has `char-* m`, which lets it create a device's file but not open it.
        self.allowed.iter().any(|(what, access)| spellings.contains(what) && access.contains('r'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keeps_gpu(policy: &str, allowed: &[(&str, &str)]) -> bool {
        let allowed =
            allowed.iter().map(|(what, access)| ((*what).to_owned(), (*access).to_owned()));
        let rules = DeviceRules { policy: policy.to_owned(), allowed: allowed.collect() };
        rules.allow(&CharDevice { name: "nvidia0".to_owned(), major: 195, minor: 0 })
    }

    #[test]
    fn a_gpu_that_the_unit_does_not_list_is_lost() {
        assert!(!keeps_gpu("strict", &[("char-*", "m"), ("/dev/char/1:3", "rwm")]));
        assert!(!keeps_gpu("strict", &[("/dev/char/195:1", "rw"), ("block-195", "rw")]));
        assert!(!keeps_gpu("auto", &[("/dev/char/1:3", "rwm")]));
        assert!(!keeps_gpu("closed", &[]));
    }

    #[test]
    fn a_gpu_that_the_unit_lists_in_any_spelling_is_kept() {
        for what in ["/dev/char/195:0", "/dev/nvidia0", "char-195", "char-*"] {
            assert!(keeps_gpu("strict", &[("char-*", "m"), (what, "rw")]), "{what}");
        }
    }

    #[test]
    fn a_privileged_container_keeps_every_device() {
        assert!(keeps_gpu("auto", &[]));
    }
}
