//! The labels, annotations and finalizer that Shimwright owns.

use crate::Name;

/// On a node that runs the installer. It is the last label to go.
pub const INSTALLER: &str = "shimwright.dev/installer";
/// The value of [`INSTALLER`].
pub const INSTALLER_VALUE: &str = "true";
/// What the key of every [`class`] label starts with.
pub const CLASS_PREFIX: &str = "class.shimwright.dev/";
/// The value of a [`class`] label.
pub const READY: &str = "ready";
/// On a RuntimeClass, or a build's Job: the name of the NodeRuntime that it belongs to.
pub const RUNTIME: &str = "shimwright.dev/runtime";
/// An annotation on a NodeRuntime. Changing it tries a failed revision again.
pub const RETRY: &str = "shimwright.dev/retry";
/// An annotation on a node that Shimwright cordoned, and will uncordon.
pub const CORDONED: &str = "shimwright.dev/cordoned";
/// An annotation on a node: the keys, with commas between them, of the `nodeLabels` that were set.
pub const NODE_LABELS: &str = "shimwright.dev/labels";
/// An annotation on a node: the keys, with commas between them, of those of [`PROTECTIONS`] that were set.
pub const PROTECTED: &str = "shimwright.dev/protected";
/// The annotations that keep Karpenter and the Cluster Autoscaler from removing a node.
pub const PROTECTIONS: [&str; 2] =
    ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];
/// In the selector of a RuntimeClass that is going. No node has it, so no new pod finds a node.
pub const CLOSED: &str = "shimwright.dev/closed";
/// A taint on a node that keeps a label for its pods, and cannot serve new ones.
pub const UNAVAILABLE: &str = "shimwright.dev/unavailable";
/// On a Pod of a proof, and on its RuntimeClass.
pub const PROBE: &str = "shimwright.dev/probe";
/// Holds a NodeRuntime until it is off every node.
pub const FINALIZER: &str = "shimwright.dev/uninstall";

/// The key of the label on a node where `class` is proven.
pub fn class(class: &Name) -> String {
    format!("{CLASS_PREFIX}{class}")
}
