//! Shimwright's Kubernetes API, `shimwright.dev/v1alpha1`. No I/O.
//!
//! A user writes a [`NodeRuntime`]. The part of it that reaches a node is its [`Payload`], which a
//! [`Revision`] names. The operator hands payloads to each node in a [`NodeInstallation`].
//!
//! ```
//! let runtimes = shimwright_api::parse_manifests(
//!     "
//! apiVersion: shimwright.dev/v1alpha1
//! kind: NodeRuntime
//! metadata: {name: crun}
//! spec:
//!   classes:
//!     - {name: crun, ociRuntime: {path: /usr/bin/crun}}
//! ",
//! )?;
//! let payload = &runtimes[0].payload;
//! assert_eq!(payload.handlers[0].name, "crun");
//! assert_eq!(payload.revision().as_str().len(), 16);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod artifact;
mod class;
mod crds;
mod device_plugin;
mod files;
mod form;
mod installation;
pub mod labels;
mod manifest;
mod modules;
mod options;
mod payload;
mod probe;
mod programs;
mod proof;
mod quantity;
mod reading;
mod removal;
mod requires;
mod rollout;
mod runtime;
mod scheduling;
mod selector;
mod status;
mod text;
mod validation;
mod variables;

pub use artifact::{Arch, Artifact, Pin, Signature};
pub use class::{
    Class, ContainerdSettings, CrioSettings, Existing, OciRuntime, Shim, TaintEffect, Toleration,
    TolerationOperator, Verify,
};
pub use crds::crds;
pub use device_plugin::{DevicePlugin, Mount};
pub use files::{File, Link};
pub use installation::{
    Assignment, FORMAT_VERSION, Hold, MAX_BUILT_IMAGES, MAX_PROBES, NodeInstallation,
    NodeInstallationSpec, NodeInstallationStatus, Proven, Reason, RuntimeReport, State,
};
pub use manifest::{MAX_MANIFEST_BYTES, Manifest, ManifestError, parse_manifests};
pub use modules::{Build, KernelMapping, KernelModules, Module, ModuleSet, Parameter};
pub use options::{OptionValue, Options};
pub use payload::{Binary, Handler, Payload};
pub use probe::{Probe, Resources};
pub use programs::{Hook, Hooks, LogLevel, ReplaceContainerd, Snapshotter};
pub use proof::{
    HandlerProof, ProbeAnswer, ProbeOutcome, ProbeProgram, ProbeRequest, Proof, ProofCheck,
    ProofMethod,
};
pub use quantity::Quantity;
pub use reading::Unreadable;
pub use removal::{PodPolicy, Removal, RemovalPolicy};
pub use requires::{CgroupDriver, Requires};
pub use rollout::{Budget, Drain, Rollout};
pub use runtime::{NodeRuntime, NodeRuntimeSpec};
pub use scheduling::{Scheduling, SchedulingMode, StartupTaintPolicy};
pub use selector::{NodeLabels, NodeSelector, Requirement, SelectorOperator};
pub use status::{NodeCounts, NodeRuntimeStatus, Phase, PhaseSummary, Silenced, SilencedNode};
pub use text::{
    AbsolutePath, ArtifactUrl, Digest, FileContent, ImageName, ImageTemplate, InnerPath,
    InvalidText, LabelKey, LabelValue, Message, ModuleName, Name, NodePath, ObjectName, Period,
    PodText, PublicKey, ResourceName, Revision, SecretName, ShimType, Text, VariableName,
    VersionRange, Word,
};
pub use validation::SpecError;
pub use variables::Variables;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Shows an enum's variant under the name that it has in a manifest.
macro_rules! display_as_serialized {
    ($($name:ty),+) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, formatter)
            }
        }
    )+};
}
use display_as_serialized;
