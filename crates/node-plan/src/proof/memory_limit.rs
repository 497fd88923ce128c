//! Whether a probe Pod's memory limit is in force, going by the node's cgroups and by a test inside
//! its container.

use shimwright_api::ProofCheck;

use super::ability::Ability;
use crate::cause::Cause;

/// What the node's cgroups say of a limit.
#[derive(Debug, PartialEq, Eq)]
pub enum LimitVerdict {
    /// A cgroup of the container or of its pod has the limit.
    InForce,
    /// The container has this cgroup on the node, which is not below its pod's.
    OutsideItsPod(String),
    /// The container's sandbox is in its pod's cgroup, to which the kubelet gave no limit. It gives
    /// none when a webhook has added a container that has none.
    InUnlimitedPod,
    /// The cgroups do not show the limit. A virtual machine's own kernel may still enforce it.
    NotSeen,
}

/// How a container has escaped its limit.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum LimitFault {
    #[error(
        "its container ran in the cgroup {0}, outside its pod's, as happens when a runtime does not use the node's cgroup driver; check the runtime's options for that, as in `SystemdCgroup: $(systemdCgroup)`"
    )]
    OutsideItsPod(String),
    #[error(
        "its container's memory limit is not in force: no cgroup of the pod holds it{}; check that the runtime supports the node's cgroup version and driver", seen_inside(.inside.as_ref())
    )]
    Unlimited {
        /// How the test inside the container has failed, if it was run.
        #[source]
        inside: Option<Cause>,
    },
}

fn seen_inside(failure: Option<&Cause>) -> String {
    failure.map(|failure| format!(", and inside it {failure}")).unwrap_or_default()
}

impl LimitVerdict {
    /// Whether a command in the container should test the limit. A virtual machine's own kernel may
    /// hold the container to a limit that the node does not show.
    pub fn needs_test_inside(&self, ability: Ability) -> bool {
        matches!(self, Self::InUnlimitedPod | Self::NotSeen) && ability == Ability::Exec
    }

    /// The check that the container has passed. `inside` is the result of the test inside it, if that
    /// was run. `None` if nothing can be shown, because the pod as a whole has no limit.
    ///
    /// # Errors
    ///
    /// If the container is outside its pod's cgroup, or neither the node nor the test shows its limit.
    pub fn conclude(
        self,
        inside: Option<Result<(), Cause>>,
    ) -> Result<Option<ProofCheck>, LimitFault> {
        match (self, inside) {
            (Self::OutsideItsPod(cgroup), _) => Err(LimitFault::OutsideItsPod(cgroup)),
            (Self::InForce, _) | (_, Some(Ok(()))) => Ok(Some(ProofCheck::MemoryLimit)),
            (Self::InUnlimitedPod, _) => Ok(None),
            (Self::NotSeen, inside) => {
                Err(LimitFault::Unlimited { inside: inside.and_then(Result::err) })
            }
        }
    }
}
