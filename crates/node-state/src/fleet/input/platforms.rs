//! Nodes on which no installer can run, as their labels show.

use shimwright_api::NodeLabels;

/// A kind of node that runs no DaemonSet, and the label that marks it.
struct Platform {
    key: &'static str,
    value: &'static str,
    why: &'static str,
}

const WITHOUT_DAEMON_SETS: [Platform; 2] = [
    Platform {
        key: "eks.amazonaws.com/compute-type",
        value: "fargate",
        why: "it is on Fargate, which runs no DaemonSet and takes no other runtime",
    },
    Platform {
        key: "type",
        value: "virtual-kubelet",
        why: "it is a virtual kubelet, which has no container runtime to change",
    },
];

/// Why no installer can run on a node with these labels, if that is so. `architectures` are those
/// of Shimwright's image. An empty list means that they are not known.
pub(crate) fn why_unfit(labels: &dyn NodeLabels, architectures: &[String]) -> Option<String> {
    for platform in WITHOUT_DAEMON_SETS {
        if labels.get(platform.key) == Some(platform.value) {
            return Some(platform.why.to_owned());
        }
    }
    let own = labels.get("kubernetes.io/arch")?;
    let is_lacking = !architectures.is_empty() && architectures.iter().all(|built| built != own);
    is_lacking.then(|| {
        format!(
            "it is {own}, and Shimwright's image is only for {}; push one that is also for {own}, and set the chart's image.architectures",
            architectures.join(", ")
        )
    })
}
