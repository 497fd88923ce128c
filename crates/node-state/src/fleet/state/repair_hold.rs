//! Whether the repairs that need no restart wait for OpenShift's Machine Config Operator.
//!
//! They wait only while no pod needs them to start or to stop. That also rules out a deadlock:
//! the Machine Config Operator itself waits for pods, to stop in its drain and to start after its
//! reboot.

use shimwright_api::{Assignment, Payload};

use crate::fleet::input::node::Node;
use crate::fleet::input::pods::BoundPod;
use crate::fleet::state::runtime_view::RuntimeView;

/// The value that the assignment's `holdRepairs` is to have.
pub(crate) fn holds_repairs(
    runtime: &RuntimeView<'_>,
    node: &Node<'_>,
    assignment: &Assignment,
) -> bool {
    if node.why_busy().is_none()
        || node.known_pods().iter().any(|pod| may_need(pod, runtime, &assignment.payload))
    {
        return false;
    }
    // A hold begins only once the pods are known. It outlasts a gap in their watch, as when the
    // leader changes.
    node.current_pods().is_some() || assignment.hold_repairs
}

/// Whether the pod could suffer if the runtime stayed broken.
fn may_need(pod: &BoundPod, runtime: &RuntimeView<'_>, payload: &Payload) -> bool {
    let runs_under_it = match &pod.class {
        Some(name) => runtime.own_classes.iter().any(|class| class.name == *name),
        None => payload.default_handler().is_some(),
    };
    let has_its_device =
        payload.device_plugin.as_ref().is_some_and(|plugin| pod.has_resource(&plugin.resource));
    // What a pod with no sandbox waits for cannot be told. It may be a mirror or a network driver.
    pod.is_waiting || runs_under_it || has_its_device || payload.serves_default_snapshotter()
}
