//! Where the Pods of a proof come from.

use std::fmt::Debug;

use futures::future::BoxFuture;
use shimwright_api::{Name, ProbeAnswer, ProbeRequest};

/// Gets the Pods of a proof from the cluster.
///
/// A call to the [`Host`](crate::Host) may end with requests still standing. Its caller should then
/// withdraw them.
pub trait ProbePods: Debug + Send + Sync {
    /// Replaces all of the node's requests with these. The future may retry until it is dropped.
    fn request<'a>(&'a self, requests: &'a [ProbeRequest]) -> BoxFuture<'a, ()>;

    /// Waits to hear that the container of the request `id` will not start, and returns why. The
    /// future never ends if the container does start.
    fn answer<'a>(&'a self, id: &'a Name) -> BoxFuture<'a, ProbeAnswer>;
}
