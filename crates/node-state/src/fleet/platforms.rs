//! Nodes on which no installer can run, as their labels show.

use shimwright_api::NodeLabels;

/// A label, its value, and what it means.
const WITHOUT_DAEMON_SETS: [(&str, &str, &str); 2] = [
    (
        "eks.amazonaws.com/compute-type",
        "fargate",
        "it is on Fargate, which runs no DaemonSet and takes no other runtime",
    ),
    (
        "type",
        "virtual-kubelet",
        "it is a virtual kubelet, which has no container runtime to change",
    ),
];

/// Why not. `architectures` are those of Shimwright's image, and none means that they are not known.
pub(super) fn why_unfit(labels: &dyn NodeLabels, architectures: &[String]) -> Option<String> {
    let mut platforms = WITHOUT_DAEMON_SETS.into_iter();
    if let Some((.., why)) = platforms.find(|(key, value, _)| labels.get(key) == Some(value)) {
        return Some(why.to_owned());
    }
    let own = labels.get("kubernetes.io/arch")?;
    let is_lacking = !architectures.is_empty() && architectures.iter().all(|built| built != own);
    is_lacking.then(|| {
        format!(
            "it is {own}, and Shimwright's image is only for {}; push one for both, and set the chart's image.architectures",
            architectures.join(" and ")
        )
    })
}
