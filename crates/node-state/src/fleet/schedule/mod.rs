//! Which nodes get a turn, and the assignments that tell them so.

pub(crate) mod assignments;
mod budget;
pub(crate) mod dispatch;
pub(crate) mod rollout;
pub(crate) mod steering;
pub(crate) mod wave;
