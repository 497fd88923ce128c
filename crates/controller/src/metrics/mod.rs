//! What the operator tells of itself: Prometheus metrics, and its health.

mod health;
pub(crate) mod prometheus;
mod turn_durations;
pub(crate) mod turn_timer;
