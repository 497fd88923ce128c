//! The operator's decisions. [`plan()`] looks at the whole cluster and gives the next writes.
//!
//! The planner remembers nothing, so a new operator carries on where the last one stopped. A step
//! that must follow another is planned only once the first one can be seen in the cluster.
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

pub use forecast::{Effect, Forecast, NodeChange, forecast};
pub use input::evictions::{EvictionProgress, Evictions};
pub use input::guarded_secrets::GuardedSecrets;
pub use input::jobs::{JobState, PresentJob, RuntimeJobs};
pub use input::machine_config::MACHINE_CONFIG_ANNOTATIONS;
pub use input::node::{Node, Refusal};
pub use input::pods::{BoundPod, NodePods};
pub use input::present_class::PresentClass;
pub use input::reservations::{Reservations, Reserved};
pub use input::runtime::{BuildState, HashedPayload, ProvenRevision, Runtime};
pub use output::builds::BuildPlan;
pub use output::classes::{Classes, ServedClass};
pub use output::jobs::JobPlan;
pub use output::node_patch::NodePatch;
pub use output::node_writes::NodeWrites;
pub use plan::{FinishedDeletion, Plan, RuntimePlan, plan};
pub use state::builds::BuildRequest;
pub use state::jobs::JobRequest;
pub use state::upcoming::CheckRequest;
pub use status::runtime_status::{Failure, RuntimeStatus};
