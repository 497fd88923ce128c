//! Remembers which pods a restart would have killed, so that waiting for them is cheap.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use shimwright_api::Name;

use crate::error::Fragility;
use crate::{Change, Error, Host};

/// After this the change is tried again, since the node may have been mended in another way.
const MEMORY: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Default)]
pub(crate) struct RestartWaits(Arc<Mutex<BTreeMap<Name, Wait>>>);

#[derive(Debug, Clone)]
struct Wait {
    /// Pods, and containers that belong to none.
    names: Vec<String>,
    why: Fragility,
    since: Instant,
}

impl RestartWaits {
    /// Notes how the checks before a restart for `changes` have ended.
    pub(crate) fn note(&self, changes: &[&Change], failure: Option<&Error>) {
        let mut waits = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for change in changes {
            waits.remove(change.name());
            if let Some(Error::RestartWouldKill { pods, why }) = failure {
                let wait = Wait { names: pods.clone(), why: *why, since: Instant::now() };
                waits.insert(change.name().clone(), wait);
            }
        }
    }

    fn of(&self, name: &Name) -> Option<Wait> {
        let waits = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        waits.get(name).filter(|wait| wait.since.elapsed() < MEMORY).cloned()
    }
}

impl Host {
    /// Fails while any of the pods lives that kept the last try for `name` from restarting.
    pub(crate) async fn ensure_fragile_pods_are_gone(&self, name: &Name) -> Result<(), Error> {
        let (Some(wait), Some(socket)) = (self.restart_waits.of(name), &self.socket) else {
            return Ok(());
        };
        let sandboxes = socket.sandboxes(&self.root).await?;
        // A container with no pod is not listed, so it is looked at again only at the next try.
        let is_there = |name: &String| {
            !name.contains('/') || sandboxes.iter().any(|sandbox| sandbox.pod == *name)
        };
        let pods: Vec<String> = wait.names.into_iter().filter(is_there).collect();
        if pods.is_empty() { Ok(()) } else { Err(Error::RestartWouldKill { pods, why: wait.why }) }
    }
}
