//! What the operator tells of itself: Prometheus metrics, and its health.

mod health;
pub(crate) mod prometheus;
