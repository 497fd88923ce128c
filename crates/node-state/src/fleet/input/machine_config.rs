//! Whether OpenShift's Machine Config Operator is at work on a node, as its annotations show.
//!
//! That operator drains a node, rewrites its files, reloads CRI-O and reboots, and asks nobody first.

use std::collections::BTreeMap;

const STATE: &str = "machineconfiguration.openshift.io/state";
const CURRENT_CONFIG: &str = "machineconfiguration.openshift.io/currentConfig";
const DESIRED_CONFIG: &str = "machineconfiguration.openshift.io/desiredConfig";
const CURRENT_IMAGE: &str = "machineconfiguration.openshift.io/currentImage";
const DESIRED_IMAGE: &str = "machineconfiguration.openshift.io/desiredImage";

/// The annotations of OpenShift's Machine Config Operator that the planner reads from a Node.
pub const MACHINE_CONFIG_ANNOTATIONS: [&str; 5] =
    [STATE, CURRENT_CONFIG, DESIRED_CONFIG, CURRENT_IMAGE, DESIRED_IMAGE];

/// Why a node with these annotations must wait for the Machine Config Operator, if it must.
pub(crate) fn why_busy(annotations: &BTreeMap<String, String>) -> Option<&'static str> {
    let value = |key: &str| annotations.get(key).map_or("", String::as_str);
    // The state stays Done for a moment after a node has been given its next config or image.
    let is_current = || {
        value(CURRENT_CONFIG) == value(DESIRED_CONFIG)
            && value(CURRENT_IMAGE) == value(DESIRED_IMAGE)
    };
    match value(STATE) {
        "" => None,
        "Done" if is_current() => None,
        // A Degraded node with no update to come has a file that differs from its MachineConfig. If
        // a runtime wrote that file, only a turn can put it back, so the node must not wait.
        "Degraded" if is_current() => None,
        // The Machine Config Operator keeps trying the update, so the node may reboot at any time.
        "Degraded" | "Unreconcilable" => Some(
            "the Machine Config Operator cannot finish with it; mend what its annotation machineconfiguration.openshift.io/reason says",
        ),
        _ => Some("waiting for the Machine Config Operator to finish with it"),
    }
}
