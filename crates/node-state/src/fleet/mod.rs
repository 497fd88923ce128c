//! The operator's decisions. [`plan()`] looks at the whole cluster and gives the next writes.
//!
//! The planner remembers nothing, so a new operator carries on where the last one stopped. A write
//! that must follow another is planned only once the first one can be seen in the cluster.
//!
//! The planner uses the words of `docs/reference/glossary.md`, and these:
//!
//! - A runtime's *target* is the payload that its spec asks for.
//! - A *new* node was created after the last revision was proven. It gets that revision at once.
//! - A node is *dark* if it stopped being Ready in its turn. It is *silent*, and counts as failed,
//!   once a restart no longer explains that. It is *lost* if its Node is then deleted.
//! - A *closed* node has our NoSchedule taint, and a closed RuntimeClass selects a label that no
//!   node has. Neither gets new pods.
//! - A node is *clearing* while its turn is parked until the pods that it would harm are gone.
//! - A new node is *joining* until it has installed the last proven revision.
//! - A *restraint* is a closed window, or a pod that holds its node. The *gate* keeps a revision on
//!   the nodes of `rollout.canary`.
//! - A default is *given back* when a node returns to its own default handler or snapshotter, so
//!   that no more pods start under the runtime's.
//!
//! Each folder imports only from those above it in this list:
//!
//! - `input`: the cluster, as the caller describes it.
//! - `state`: what follows from the input for each runtime, and for each runtime on each node.
//! - `schedule`: which nodes get a turn, which is the permission to change one node.
//! - `output`: the labels, taints, evictions, builds and RuntimeClasses that are wanted.
//! - `status`: what each NodeRuntime's status says.

mod forecast;
mod input;
mod output;
mod plan;
mod schedule;
mod state;
mod status;
mod steering_forecast;

pub use forecast::{Effect, Forecast, NodeChange, forecast};
pub use input::evictions::{EvictionProgress, Evictions};
pub use input::guarded_secrets::GuardedSecrets;
pub use input::holding_pods::HoldingPods;
pub use input::jobs::{JobState, PresentJob, RuntimeJobs};
pub use input::machine_config::MACHINE_CONFIG_ANNOTATIONS;
pub use input::node::{Node, Refusal};
pub use input::pods::{BoundPod, NodePods};
pub use input::present_class::PresentClass;
pub use input::reservations::{Reservations, Reserved};
pub use input::runtime::{BuildState, HashedPayload, ProvenRevision, Runtime};
pub use input::windows::Opening;
pub use output::builds::BuildPlan;
pub use output::classes::{Classes, ServedClass};
pub use output::jobs::JobPlan;
pub use output::node_patch::NodePatch;
pub use output::node_writes::NodeWrites;
pub use plan::{FinishedDeletion, Plan, RuntimePlan, plan, plan_streaming};
pub use shimwright_node_plan::forecast::{Disturbance, ExpectedChange};
pub use state::builds::BuildRequest;
pub use state::certain_conflicts::{CertainConflict, certain_conflicts};
pub use state::jobs::JobRequest;
pub use state::upcoming::CheckRequest;
pub use status::runtime_status::RuntimeStatus;
pub use status::survey::{SurveyedNode, survey};
pub use status::tally::Failure;
pub use steering_forecast::SteeringForecast;
