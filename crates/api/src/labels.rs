//! The labels, annotations, taint and finalizer that Shimwright owns.

use crate::types::text::Name;

/// The label on a node that runs the installer. It is the last label to be removed.
pub const INSTALLER: &str = "shimwright.dev/installer";
/// The value of [`INSTALLER`].
pub const INSTALLER_VALUE: &str = "true";
/// What the key of every [`class`] label starts with.
pub const CLASS_PREFIX: &str = "class.shimwright.dev/";
/// The value of a [`class`] label.
pub const READY: &str = "ready";
/// The label that names the NodeRuntime to which a RuntimeClass, a ControllerRevision, a Job or a
/// Job's pod belongs.
pub const RUNTIME: &str = "shimwright.dev/runtime";
/// The label on a Job of a NodeRuntime's own `jobs`. Its value is that NodeRuntime's uid.
pub const JOB_OF: &str = "shimwright.dev/job-of";
/// The label on a ControllerRevision that holds a spec of a NodeRuntime's history. Its value is that
/// NodeRuntime's name.
pub const SPEC_OF: &str = "shimwright.dev/spec-of";
/// An annotation on a NodeRuntime. Changing it tries a failed revision again.
pub const RETRY: &str = "shimwright.dev/retry";
/// An annotation on a NodeRuntime that lets a revision go past its canaries. Its value is the
/// revision, or the spec's `version`.
pub const PROMOTE: &str = "shimwright.dev/promote";
/// An annotation on a node that Shimwright cordoned, and will uncordon.
pub const CORDONED: &str = "shimwright.dev/cordoned";
/// An annotation on a node that lists, separated by commas, the keys of the `nodeLabels` that
/// Shimwright set.
pub const NODE_LABELS: &str = "shimwright.dev/labels";
/// An annotation on a node that lists, separated by commas, the [`PROTECTIONS`] that Shimwright
/// set.
pub const PROTECTED: &str = "shimwright.dev/protected";
/// The annotations that keep Karpenter and the Cluster Autoscaler from removing a node.
pub const PROTECTIONS: [&str; 2] =
    ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];
/// A label in the selector of a RuntimeClass that is being removed. No node has it, so no new pod
/// finds a node.
pub const CLOSED: &str = "shimwright.dev/closed";
/// A taint that steers new pods away from a node. The node has it while it keeps a label only for
/// its running pods, and during a turn that no new pod may meet.
pub const UNAVAILABLE: &str = "shimwright.dev/unavailable";
/// The label on a probe Pod, and on its RuntimeClass.
pub const PROBE: &str = "shimwright.dev/probe";
/// The finalizer that keeps a NodeRuntime until it is uninstalled from every node.
pub const FINALIZER: &str = "shimwright.dev/uninstall";

/// The key of a class's ready label. A node gets that label once it has proven the class's handler,
/// and the class's RuntimeClass selects it.
pub fn class(class: &Name) -> String {
    format!("{CLASS_PREFIX}{class}")
}
