//! Shimwright's Kubernetes API, `shimwright.dev/v1alpha1`. No I/O.
//!
//! A user writes a [`NodeRuntime`]. The part of it that reaches a node is its [`Payload`], which a
//! [`Revision`] names. The operator hands payloads to each node in a [`NodeInstallation`].
//!
//! [`parse_manifests`] reads NodeRuntimes from YAML or JSON:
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
//!
//! A program can also build a NodeRuntime. A constructor takes a type's required fields, the other
//! fields are public, and strings are validated as they are parsed. `examples/build_runtime.rs`
//! shows more.
//!
//! ```
//! use shimwright_api::{Class, NodeRuntimeSpec};
//!
//! let mut spec = NodeRuntimeSpec::default();
//! spec.classes.push(Class::with_oci_runtime("crun".parse()?, "/usr/bin/crun".parse()?));
//! spec.requires.containerd = Some(">=1.7".parse()?);
//! assert_eq!(spec.payload()?.handlers[0].name, "crun");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Imports run one way. Each of these uses only those before it: `types`, `status`, `spec`,
// `validation`, `installation`, then `crds`, `labels`, `manifest` and `stored_spec`, then
// `encoding`, and last `recognition` and `review`.
mod crds;
mod encoding;
mod installation;
pub mod labels;
mod manifest;
mod recognition;
mod review;
mod spec;
mod status;
mod stored_spec;
mod types;
mod validation;

pub use crds::crds;
pub use encoding::decode_manifest;
pub use installation::assignment::{Assignment, Hold, State};
pub use installation::dry_run::{
    DryRunReport, DryRunRequest, DryRunRequestError, LostPods, RedactedDiff,
};
pub use installation::equipment::{Equipment, EquipmentKind};
pub use installation::failure_logs::FailureLogs;
pub use installation::module_set::ModuleSet;
pub use installation::payload::{Binary, Handler, Payload};
pub use installation::probe_pods::{
    MAX_PROBES, ProbeAnswer, ProbeOutcome, ProbeProgram, ProbeRequest,
};
pub use installation::proof::{HandlerProof, Proof, ProofCheck, ProofMethod};
pub use installation::reading::{Reading, Unreadable};
pub use installation::report::{Proven, Reason, RuntimeReport};
pub use installation::resource::{
    FORMAT_VERSION, NodeInstallation, NodeInstallationSpec, NodeInstallationStatus,
};
pub use installation::variables::Variables;
pub use manifest::{
    DocumentError, MAX_MANIFEST_BYTES, Manifest, ManifestError, objects_in, parse_manifests,
    parse_manifests_for_node,
};
pub use recognition::may_hold_runtime;
pub use review::fault::Fault;
pub use review::runtime::{Review, review_document};
pub use spec::artifact::{Artifact, Signature};
pub use spec::class::{
    Class, ContainerdSettings, CrioSettings, Existing, OciRuntime, Shim, TaintEffect, Toleration,
    TolerationOperator, Verify,
};
pub use spec::daemon::{ContainerdDaemon, CrioDaemon, Registry};
pub use spec::device_plugin::{DevicePlugin, Mount};
pub use spec::files::{File, Link};
pub use spec::host_files::HostFile;
pub use spec::jobs::{ClusterJob, Jobs};
pub use spec::messages::MAX_NEW_CONTENT_CHARS;
pub use spec::modules::{Build, InvalidParameter, KernelMapping, KernelModules, Module, Parameter};
pub use spec::probe::{Probe, Resources};
pub use spec::programs::{Hook, Hooks, LogLevel, ReplaceContainerd, Snapshotter};
pub use spec::removal::{PodPolicy, Removal, RemovalPolicy};
pub use spec::requires::{CgroupDriver, Requires};
pub use spec::rollout::{Approval, Budget, Canary, Drain, Rollout};
pub use spec::runtime::{NodeRuntime, NodeRuntimeSpec};
pub use spec::scheduling::{Scheduling, SchedulingMode, StartupTaintPolicy};
pub use spec::selector::{NodeLabels, NodeSelector, PodSelector, Requirement, SelectorOperator};
pub use spec::services::{HostCheck, HostService, ServiceType};
pub use spec::window::{Day, Window};
pub use status::approval::RevisionApproval;
pub use status::history::{HistoryEntry, MAX_HISTORY, MAX_VERSIONS, RolloutOutcome, VersionCount};
pub use status::phase::{NodeCause, Phase, PhaseSummary};
pub use status::runtime::{
    MAX_BUILT_IMAGES, NodeCounts, NodeRuntimeStatus, Silenced, SilencedNode,
};
pub use stored_spec::StoredSpec;
pub use types::arch::Arch;
pub use types::backtraces::without_backtraces;
pub use types::explanation::Explanation;
pub use types::options::{OptionValue, Options};
pub use types::pin::Pin;
pub use types::pointer;
pub use types::quantity::Quantity;
pub use types::runtime_revision::RuntimeRevision;
pub use types::text::{
    AbsolutePath, ArtifactUrl, ConfigText, Digest, FileContent, FileMode, ImageName, ImageTemplate,
    InnerPath, InvalidText, KernelRelease, LabelKey, LabelValue, LogText, Message, MirrorUrl,
    ModuleName, Name, NodePath, ObjectName, PciVendor, Period, PodText, ProgramName, PublicKey,
    RegistryHost, ResourceName, Revision, SearchFolder, SecretName, ShimType, SysctlName,
    SysctlValue, Text, TimeOfDay, VariableName, VariableValue, VersionRange, Word,
};
pub use validation::error::SpecError;
