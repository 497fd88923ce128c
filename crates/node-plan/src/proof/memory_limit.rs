//! Whether a probe Pod's memory limit is in force, going by the node's cgroups and by a test inside
//! its container.

use shimwright_api::ProofCheck;

use super::ability::Ability;
use crate::cause::Cause;

/// A memory cgroup, and the limit that is set on it.
#[derive(Debug)]
pub struct CgroupLevel {
    /// The cgroup's path in its hierarchy.
    pub path: String,
    /// The limit in bytes, if there is one.
    pub limit: Option<u64>,
}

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
    /// Judges a container's `limit` by the cgroups of its process. `levels` starts with the process's
    /// own cgroup, and ends with the root.
    pub fn of(levels: &[CgroupLevel], container: &str, pod_uid: &str, limit: u64) -> Self {
        // The systemd driver spells the uid with underscores. A runtime that takes systemd's
        // `slice:prefix:name` for a path makes one cgroup of that name, which is not the pod's.
        let is_pods = |level: &&CgroupLevel| {
            let name = level.path.rsplit('/').next().unwrap_or_default();
            name.replace('_', "-").trim_end_matches(".slice").ends_with(&format!("pod{pod_uid}"))
        };
        let own = Vec::from_iter(levels.iter().filter(|level| level.path.contains(container)));
        let is_limited = match (own.first(), levels.iter().find(is_pods)) {
            (Some(own), None) => return Self::OutsideItsPod(own.path.clone()),
            (Some(_), Some(_)) => {
                own.iter().any(|level| level.limit.is_some_and(|set| set <= limit))
            }
            // A sandbox holds all of a pod's containers, under the pod's limit.
            (None, Some(pod)) if pod.limit.is_none() => return Self::InUnlimitedPod,
            (None, Some(_)) => true,
            (None, None) => false,
        };
        if is_limited { Self::InForce } else { Self::NotSeen }
    }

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

#[cfg(test)]
mod tests {
    use camino::Utf8Path;

    use super::*;

    const LIMIT: u64 = 128 << 20;

    /// The verdict on a process in `path`, where only the cgroups that end as `limited` have a
    /// limit.
    fn judged(path: &str, limited: &[&str]) -> LimitVerdict {
        let level = |path: &Utf8Path| CgroupLevel {
            path: path.to_string(),
            limit: limited.iter().any(|end| path.as_str().ends_with(end)).then_some(LIMIT),
        };
        let levels = Vec::from_iter(Utf8Path::new(path).ancestors().map(level));
        LimitVerdict::of(&levels, "c0ffee", "1-2", LIMIT)
    }

    #[test]
    fn a_container_on_the_node_needs_a_limit_of_its_own() {
        assert_eq!(judged("/kubepods/pod1-2/c0ffee", &["c0ffee"]), LimitVerdict::InForce);
        assert_eq!(judged("/kubepods/pod1-2/c0ffee", &["pod1-2"]), LimitVerdict::NotSeen);
        let of_crun = "/kubepods.slice/kubepods-pod1_2.slice/crio-c0ffee.scope/container";
        assert_eq!(judged(of_crun, &["/container"]), LimitVerdict::InForce);
    }

    #[test]
    fn a_sandbox_needs_to_be_under_its_pods_limit() {
        let inside = "/kubepods.slice/kubepods-pod1_2.slice/cri-containerd-5a4d.scope";
        assert_eq!(judged(inside, &["pod1_2.slice"]), LimitVerdict::InForce);
        assert_eq!(judged(inside, &["kubepods.slice"]), LimitVerdict::InUnlimitedPod);
        let by_name = "/system.slice/kubepods-pod1_2.slice:cri-containerd:5a4d";
        assert_eq!(judged(by_name, &["5a4d"]), LimitVerdict::NotSeen);
    }

    #[test]
    fn a_limit_outside_the_pods_cgroup_does_not_count() {
        let by_name = "/system.slice/kubepods-pod1_2.slice:cri-containerd:c0ffee";
        assert_eq!(judged(by_name, &["c0ffee"]), LimitVerdict::OutsideItsPod(by_name.to_owned()));
    }
}
