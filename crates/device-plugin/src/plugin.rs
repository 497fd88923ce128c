//! The handle through which a caller runs a device plugin.

use std::path::{Path, PathBuf};

use tokio::task::JoinSet;

use crate::offer::{CurrentOffer, Offer, OfferChannel};
use crate::registration::RegistrationLoop;

/// Serves one resource until it is dropped, and registers again whenever the kubelet restarts.
#[derive(Debug)]
pub struct Plugin {
    offers: OfferChannel,
    socket: PathBuf,
    /// Runs the registration loop. Dropping the set aborts that task.
    _task: JoinSet<()>,
}

impl Plugin {
    /// Starts a plugin with nothing on offer. `folder` is the one that holds `kubelet.sock`.
    ///
    /// # Panics
    ///
    /// Panics outside a Tokio runtime.
    pub fn start(folder: &Path, resource: &str) -> Self {
        let offers = OfferChannel::default();
        let registration = RegistrationLoop::new(folder, resource, offers.clone());
        let socket = registration.socket();
        let mut task = JoinSet::new();
        task.spawn(registration.run());
        Self { offers, socket, _task: task }
    }

    /// Replaces what is on offer. The kubelet is told only if something has changed.
    pub fn offer(&self, offer: Offer) {
        let next = CurrentOffer::new(offer);
        self.offers.send_if_modified(|current| {
            let has_changed = *current != next;
            *current = next;
            has_changed
        });
    }

    /// Offers nothing. From the moment that this returns, no allocation succeeds.
    pub fn withdraw(&self) {
        self.offer(Offer::default());
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        // A stream that the kubelet has open outlives the listener, so the kubelet must be told
        // that the devices are gone.
        self.withdraw();
        let _ = std::fs::remove_file(&self.socket);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offer_of(count: u32) -> Offer {
        Offer { count, ..Offer::default() }
    }

    #[tokio::test]
    async fn the_kubelet_is_not_told_of_an_offer_that_is_the_same() {
        let folder = tempfile::tempdir().unwrap();
        let plugin = Plugin::start(folder.path(), "example.com/a");
        plugin.offer(offer_of(1));
        let stream = plugin.offers.subscribe();
        plugin.offer(offer_of(1));
        assert!(!stream.has_changed().unwrap());
        plugin.offer(offer_of(2));
        assert!(stream.has_changed().unwrap());
    }

    #[tokio::test]
    async fn a_dropped_plugin_withdraws_its_offer_and_deletes_its_socket() {
        let folder = tempfile::tempdir().unwrap();
        let plugin = Plugin::start(folder.path(), "example.com/a");
        plugin.offer(offer_of(1));
        let stream = plugin.offers.subscribe();
        let socket = plugin.socket.clone();
        std::fs::write(&socket, "").unwrap();
        drop(plugin);
        assert!(stream.borrow().list().devices.is_empty());
        assert!(!socket.exists());
    }
}
