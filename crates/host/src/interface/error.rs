//! Why a change was not made, by the step that failed.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use camino::Utf8PathBuf;
use shimwright_api::{Equipment, InvalidText, Message, Name, Reason, ResourceName};
use shimwright_node_plan::Refusal;
use shimwright_node_plan::blocker::{Blocker, listed};
use shimwright_node_plan::logs::clean;
use shimwright_node_plan::paths::{OWED_INTERFACES, RECORD};
use shimwright_node_plan::preflight::UnloadedEdit;
use shimwright_node_plan::record::ServiceId;

use super::cause::{Cause, SharedCause};
use super::secrets::SecretError;

/// Why a change was not made. Unless it is [`Error::Restore`], the node is as it was.
///
/// A message already includes its source's message, so print it without the chain.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Only [`Host::apply`](crate::Host::apply) and
    /// [`ChangeResult::into_result`](crate::ChangeResult::into_result) give this to a caller.
    /// Everywhere else, a wait for pods is a value.
    #[error("{0}")]
    Blocked(Blocker),
    #[error("the change was cancelled")]
    Cancelled,
    #[error("cannot run the transaction's thread: {0}")]
    Thread(#[source] io::Error),
    #[error(
        "{RECORD} cannot be understood: it is lost, and {0} has the daemon run from Shimwright's files; delete that, restart the daemon, and try again"
    )]
    RecordLostWithDropIn(Utf8PathBuf),
    #[error(
        "{RECORD} cannot be understood: it is lost, and {0} cannot be made out: {1}; see the guide \"Rescuing a node\""
    )]
    Salvage(Name, #[source] serde_json::Error),
    #[error("cannot open the node's root at {0}: {1}")]
    Root(PathBuf, #[source] io::Error),
    #[error("cannot {action} {path}: {cause}")]
    File {
        action: &'static str,
        path: Utf8PathBuf,
        #[source]
        cause: io::Error,
    },
    #[error("another installer has held {0} for too long; let it finish, or stop it")]
    Busy(Utf8PathBuf),
    #[error(
        "cannot ask the container runtime at {0}: {1}; check that it is running, or name its socket in installer.criSocket (--cri-socket)"
    )]
    Cri(Utf8PathBuf, #[source] Cause),
    #[error("cannot ask systemd: {0}; check that `systemctl status` answers on the node")]
    Systemd(#[source] io::Error),
    #[error("{0}")]
    Unsupported(String),
    #[error(transparent)]
    Network(shimwright_artifact::Error),
    #[error("cannot get the credentials for {0}: {1}")]
    Credentials(String, #[source] SecretError),
    #[error("cannot get {image}: {cause}. It was asked for without a login, since {why}")]
    PulledWithoutLogin {
        image: String,
        #[source]
        cause: shimwright_artifact::Error,
        why: SharedCause,
    },
    #[error("file {0}: {1}")]
    Files(String, #[source] Cause),
    #[error("the {0} hook failed: {1}")]
    Hook(&'static str, #[source] Cause),
    #[error("the snapshotter {0} {1}")]
    Snapshotter(Name, #[source] Cause),
    #[error("{service} {problem}; {log}")]
    Service {
        service: ServiceId,
        #[source]
        problem: ServiceProblem,
        log: String,
    },
    #[error(
        "{service} stays stopped, since it needs a reload of systemd, which would take the GPUs from {}; a repair starts it once those have ended",
        listed(.pods)
    )]
    AwaitsReload { service: ServiceId, pods: Vec<String> },
    #[error("a check failed: {0}")]
    Check(#[source] Cause),
    #[error(
        "{0} is there already, and is not Shimwright's; move it, or choose another name or install root"
    )]
    Occupied(Utf8PathBuf),
    #[error("artifact {0}: {1}")]
    Artifact(String, #[source] shimwright_artifact::Error),
    #[error("artifact {0} is not a usable URL: {1}")]
    Url(String, #[source] Cause),
    #[error("{user} needs {path}, which {problem}; check its path, and what the artifacts hold")]
    MissingFile { user: String, path: Utf8PathBuf, problem: &'static str },
    #[error(
        "devicePlugin needs {0}, which is not a pattern; check its path, and what the artifacts hold"
    )]
    MountPattern(Utf8PathBuf, #[source] Cause),
    #[error("nothing runs in {0}, and it has no {1} to rehearse a config on; install that first")]
    NoBinary(PathBuf, String),
    #[error(
        "a restart would also load someone else's edit, which running pods would notice: {0}; take that edit back, or drain the node and restart the daemon yourself"
    )]
    UnloadedEdit(#[from] UnloadedEdit),
    #[error("containerd might not start again: {0}; mend that in its config, or on the node")]
    WouldNotStart(String),
    #[error(
        "the pause image {image}, which containerd's config names, is not on the node and cannot be pulled, so no pod could start after a restart: {}; mend its name there, or make it pullable",
        clean(&.cause.to_string())
    )]
    PauseImage {
        image: String,
        #[source]
        cause: shimwright_cri::Error,
    },
    #[error("containerd could not pull from {registry} as containerd.registries says: {failures}")]
    Mirrors { registry: String, failures: String },
    #[error(
        "the shim of {} does not answer, and would hang containerd as it starts; find why it hangs, or kill that shim",
        listed(.tasks)
    )]
    ShimHangs { tasks: Vec<String> },
    #[error(
        "{unit} went down with the container runtime, and its start ended as {result:?}; see `journalctl -u {unit}` on the node"
    )]
    DependentDown { unit: String, result: String },
    #[error("cannot start the process that would undo the change if the installer died: {0}")]
    Guard(#[source] Cause),
    #[error(
        "the installer or the node died during {0} tries in a row, and each was undone; look for the cause in the installer's previous log, and in `journalctl -k` on the node"
    )]
    Interrupted(u32),
    #[error(
        "the change is in the config, but the node has no service manager; restart the node (in k3d, `docker restart` its container), which ends its pods"
    )]
    RestartNeeded,
    #[error("putting it back takes a restart of the container runtime, which waits for its turn")]
    RepairNeedsRestart,
    #[error(
        "{0} was changed by someone else during the install; let that tool finish, and try again"
    )]
    ConcurrentEdit(Utf8PathBuf),
    #[error("{program} failed its trial with a test container: {cause}")]
    Trial {
        program: Utf8PathBuf,
        #[source]
        cause: Cause,
    },
    #[error("cannot ask the kubelet which pods use {0}: {1}; check that it is running")]
    Kubelet(ResourceName, #[source] shimwright_device_plugin::Error),
    #[error("the node has no device {0}; check the hardware, and the modules that are loaded")]
    NoDevice(Utf8PathBuf),
    #[error(
        "the module image has no valid name for the kernel {0}: {1}; check its name in kernelModules"
    )]
    ImageName(String, #[source] InvalidText),
    #[error("the registry has no module image {0}; push it, or have the operator build it")]
    ImageMissing(String),
    #[error("the module {0} {1}")]
    Module(String, #[source] Cause),
    #[error("the module {0} is in use by {1}, and is never forced out; end that use, and retry")]
    ModuleBusy(String, String),
    #[error(
        "network interfaces that worked before their driver was unloaded did not come back in {} s: {}; check the driver in `dmesg`, and that the node's network manager sets them up",
        .waited.as_secs(),
        listed(.lost)
    )]
    InterfacesLost { lost: Vec<String>, waited: Duration },
    #[error(
        "network interfaces have not worked since an earlier change unloaded their driver: {}; set them up again or, if they are not needed, delete {OWED_INTERFACES} on the node, and retry",
        listed(.0)
    )]
    InterfacesLostEarlier(Vec<String>),
    #[error(
        "no repair unloads the network driver again until you retry or reboot the node, since the last try took its interfaces down and failed: {0}"
    )]
    UnloadFailedEarlier(String),
    #[error("the sysctl {0} {1}")]
    Sysctl(String, #[source] Cause),
    #[error(
        "cannot run an isolated copy of the daemon, which needs root with CAP_SYS_ADMIN: {0}; check that the installer runs privileged"
    )]
    Isolation(#[source] io::Error),
    #[error("{0}, as it was before any edit, already fails in a rehearsal; mend it first: {1}")]
    AlreadyBroken(Utf8PathBuf, #[source] Cause),
    #[error(
        "{file} was written, touched or deleted since the daemon started, and the daemon does not start in a rehearsal, even without Shimwright's edit; mend that or, if it is right, restart the daemon yourself. The rehearsal said: {complaint}"
    )]
    EditedAndFailing {
        file: Utf8PathBuf,
        #[source]
        complaint: Cause,
    },
    #[error(
        "a throwaway copy of {program} was not done in {} s, so the node may be overloaded; check its load. Its last words: {last_words}",
        .timeout.as_secs()
    )]
    RehearsalTooSlow { program: Utf8PathBuf, timeout: Duration, last_words: String },
    #[error("the new config failed its rehearsal on an isolated copy of the daemon: {0}")]
    Rehearsal(#[source] Cause),
    #[error("{service} did not come back after its restart: {cause}")]
    Restart {
        service: String,
        #[source]
        cause: Cause,
    },
    #[error("handler {0} failed its proof: {1}")]
    Proof(String, #[source] Cause),
    #[error("handler {handler} failed its proof: {message}")]
    ProbeNotStarted { handler: Name, message: Message },
    #[error("the change broke the default handler, which runs the pods that have no class: {0}")]
    DefaultHandler(#[source] Cause),
    #[error(
        "the default handler fails its proof with or without the change, so check the node: {0}"
    )]
    DefaultHandlerWasBroken(#[source] Cause),
    #[error(
        "in {} s no Pod came for the proof, and no word from the operator; check that the operator runs",
        .0.as_secs()
    )]
    NoProbePod(Duration),
    #[error(
        "the node needs attention: a change could not be undone: {cause}. It was being undone because {why}. New pods may not start on the node until that is mended; see the guide \"Rescuing a node\""
    )]
    Restore {
        why: Cause,
        #[source]
        cause: Box<Error>,
    },
}

/// What is wrong with a service or a snapshotter. A message follows its name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum ServiceProblem {
    #[error("did not start, and its job ended as {result:?}")]
    DidNotStart { result: String },
    #[error("ended as soon as it had started")]
    EndedAtOnce,
    #[error("is down")]
    Down,
    #[error(
        "has lost its socket, and a restart could take the files of {}; delete or move those pods",
        listed(.pods)
    )]
    LostItsSocket { pods: Vec<String> },
}

/// What should follow an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorClass {
    /// Try again once the pods of the [`Blocker`] are gone.
    WaitForPods,
    /// Try again with a turn, in which the daemon may be restarted.
    WaitForTurn,
    /// The change is in order, but the daemon cannot be restarted safely until the node is mended, or
    /// its new mirrors do not answer.
    WaitForSafeRestart,
    /// Try the download again, after any [`Error::retry_after`].
    RetryDownload,
    /// The node cannot have this runtime.
    Ineligible,
    /// Any other failure. The message says what to mend.
    Failed,
}

impl From<shimwright_containerd_config::Error> for Error {
    fn from(cause: shimwright_containerd_config::Error) -> Self {
        Self::Refused(cause.into())
    }
}

impl From<shimwright_crio_config::Error> for Error {
    fn from(cause: shimwright_crio_config::Error) -> Self {
        Self::Refused(cause.into())
    }
}

/// Fails with [`Error::Unsupported`].
pub(crate) fn unsupported<T>(why: impl Into<String>) -> Result<T, Error> {
    Err(Error::Unsupported(why.into()))
}

impl Error {
    /// What should happen next.
    pub fn class(&self) -> ErrorClass {
        match self {
            Self::UnloadedEdit(_)
            | Self::WouldNotStart(_)
            | Self::PauseImage { .. }
            | Self::Mirrors { .. }
            | Self::ShimHangs { .. }
            | Self::RehearsalTooSlow { .. } => ErrorClass::WaitForSafeRestart,
            _ => match self.reason() {
                Reason::PodsRunning => ErrorClass::WaitForPods,
                Reason::Drifted => ErrorClass::WaitForTurn,
                Reason::DownloadFailed | Reason::RateLimited => ErrorClass::RetryDownload,
                Reason::RequirementUnmet | Reason::Unsupported => ErrorClass::Ineligible,
                _ => ErrorClass::Failed,
            },
        }
    }

    /// How long the server has asked to be left alone, if the reason is [`Reason::RateLimited`].
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Artifact(_, cause) => cause.retry_after(),
            _ => None,
        }
    }

    /// The equipment of the runtime's own `requires` that the node lacks, if that is the cause.
    pub fn missing(&self) -> Option<&Equipment> {
        match self {
            Self::Refused(Refusal::Missing(equipment)) => Some(equipment),
            _ => None,
        }
    }

    /// The kind of failure, as a status reports it.
    pub fn reason(&self) -> Reason {
        use shimwright_artifact::Error as Artifact;

        match self {
            Self::Refused(refusal) => refusal.reason(),
            Self::Root(..)
            | Self::File { .. }
            | Self::Busy(_)
            | Self::Cancelled
            | Self::Thread(_)
            | Self::RecordLostWithDropIn(_)
            | Self::Salvage(..)
            | Self::Cri(..)
            | Self::Systemd(_)
            | Self::Kubelet(..)
            | Self::ConcurrentEdit(_)
            | Self::Isolation(_)
            | Self::Guard(_)
            | Self::Network(_)
            | Self::UnloadedEdit(_)
            | Self::WouldNotStart(_)
            | Self::PauseImage { .. }
            | Self::Mirrors { .. }
            | Self::ShimHangs { .. }
            | Self::RehearsalTooSlow { .. }
            | Self::DefaultHandlerWasBroken(_)
            | Self::NoProbePod(_)
            | Self::Artifact(_, Artifact::Write(..)) => Reason::NodeError,
            Self::RestartNeeded => Reason::RestartNeeded,
            Self::RepairNeedsRestart => Reason::Drifted,
            Self::Unsupported(_)
            | Self::NoBinary(..)
            | Self::ImageName(..)
            | Self::Artifact(_, Artifact::NoPlatform(_)) => Reason::Unsupported,
            Self::Hook(..) => Reason::HookFailed,
            Self::Snapshotter(..) | Self::Service { service: ServiceId::Snapshotter(_), .. } => {
                Reason::SnapshotterFailed
            }
            Self::Service { .. } | Self::AwaitsReload { .. } => Reason::ServiceFailed,
            Self::Check(_) => Reason::ProofFailed,
            Self::Credentials(..) | Self::PulledWithoutLogin { .. } => Reason::DownloadFailed,
            Self::Artifact(_, cause) if cause.retry_after().is_some() => Reason::RateLimited,
            Self::Artifact(
                _,
                Artifact::Unsigned { .. } | Artifact::BadKey | Artifact::UncheckableKey(_),
            ) => Reason::SignatureInvalid,
            Self::Artifact(_, cause) if cause.is_transient() => Reason::DownloadFailed,
            Self::Artifact(_, Artifact::DigestMismatch { .. }) => Reason::DigestMismatch,
            Self::Artifact(..)
            | Self::Url(..)
            | Self::MissingFile { .. }
            | Self::MountPattern(..)
            | Self::Files(..) => Reason::BadArtifact,
            Self::Occupied(_) => Reason::ConfigRefused,
            Self::Blocked(_) => Reason::PodsRunning,
            Self::ImageMissing(_) => Reason::ImageMissing,
            Self::Module(..)
            | Self::InterfacesLost { .. }
            | Self::InterfacesLostEarlier(_)
            | Self::UnloadFailedEarlier(_) => Reason::ModuleFailed,
            Self::ModuleBusy(..) => Reason::ModuleBusy,
            Self::Sysctl(..) => Reason::ConfigRefused,
            Self::AlreadyBroken(..) | Self::EditedAndFailing { .. } | Self::Rehearsal(_) => {
                Reason::RehearsalFailed
            }
            Self::Restart { .. } | Self::DependentDown { .. } | Self::Interrupted(_) => {
                Reason::RestartFailed
            }
            Self::Proof(..)
            | Self::ProbeNotStarted { .. }
            | Self::Trial { .. }
            | Self::DefaultHandler(_)
            | Self::NoDevice(_) => Reason::ProofFailed,
            Self::Restore { .. } => Reason::RestoreFailed,
        }
    }
}
