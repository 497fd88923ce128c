//! Looks for the programs and the hardware that a payload requires.

use std::os::unix::fs::PermissionsExt;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Equipment, EquipmentKind, Payload};
use shimwright_node_plan::eligibility::requirements;

use crate::interface::error::Error;
use crate::sys::root::Root;

const PCI_DEVICES: &str = "/sys/bus/pci/devices";

/// What the runtime or any of its handlers requires, and the node lacks.
pub(super) fn missing_equipment(root: &Root, payload: &Payload) -> Result<Vec<Equipment>, Error> {
    let mut missing = Vec::new();
    for equipment in requirements(payload).flat_map(Equipment::required_by) {
        let names = &equipment.any_of;
        let is_there = match equipment.kind {
            EquipmentKind::Device => names.iter().any(|path| root.exists(path.as_str())),
            EquipmentKind::PciVendor => {
                let devices = root.names(PCI_DEVICES.into())?;
                devices.iter().any(|device| is_made_by(root, device, names))
            }
            EquipmentKind::Program => names.iter().any(|name| has_program(root, name)),
        };
        if !is_there {
            missing.push(equipment);
        }
    }
    Ok(missing)
}

fn has_program(root: &Root, name: &str) -> bool {
    root.programs_named(name).any(|path| is_program(root, &path))
}

fn is_program(root: &Root, path: &Utf8Path) -> bool {
    root.metadata(path)
        .is_some_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

fn is_made_by(root: &Root, device: &str, vendors: &[String]) -> bool {
    // A device may be unplugged between the listing and this read.
    let path = Utf8PathBuf::from(format!("{PCI_DEVICES}/{device}/vendor"));
    let Ok(Some(text)) = root.text(&path) else { return false };
    let found = text.trim().trim_start_matches("0x");
    vendors.iter().any(|vendor| vendor.eq_ignore_ascii_case(found))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn one_device_of_several_is_enough_and_a_program_must_be_executable() {
        let scratch = tempfile::tempdir().unwrap();
        for (path, mode) in [
            ("sys/bus/pci/devices/0000:00:1e.0/vendor", 0o444),
            ("dev/mshv", 0o600),
            ("usr/sbin/tool", 0o755),
            ("usr/bin/text", 0o644),
        ] {
            let path = scratch.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(&path, "0x10de\n").unwrap();
            std::fs::set_permissions(&path, std::fs::Permissions::from_mode(mode)).unwrap();
        }
        let root = Root::open(scratch.path()).unwrap();
        let count_missing = |requires: Value| {
            let payload: Payload = serde_json::from_value(json!({"requires": requires})).unwrap();
            missing_equipment(&root, &payload).unwrap().len()
        };
        assert_eq!(count_missing(json!({"pciVendors": ["1002", "10DE"]})), 0);
        assert_eq!(count_missing(json!({"anyDevice": ["/dev/kvm", "/dev/mshv"]})), 0);
        assert_eq!(count_missing(json!({"pciVendors": ["1002"], "anyDevice": ["/dev/kvm"]})), 2);
        assert_eq!(count_missing(json!({"programs": ["tool", "text", "absent", "."]})), 3);
    }
}
