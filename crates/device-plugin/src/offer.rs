//! What the plugin offers, and what it tells the kubelet about that.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::watch;
use tonic::Status;

use crate::wire;

/// How many devices there are, and what a container that is allocated any of them gets.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Offer {
    /// The number of devices, which is the capacity that the node advertises.
    pub count: u32,
    /// Device nodes: each one's path on the node, and where this process finds it.
    pub devices: BTreeMap<String, PathBuf>,
    /// Read-only mounts: each one's path in the container, and its path on the node.
    pub mounts: BTreeMap<String, String>,
    /// The variables that are added to the container's environment.
    pub env: BTreeMap<String, String>,
}

/// Publishes the current offer. Each receiver is a `ListAndWatch` stream that the kubelet has open.
pub(crate) type OfferChannel = Arc<watch::Sender<CurrentOffer>>;

/// An offer, and its health when that was last checked.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct CurrentOffer {
    offer: Offer,
    is_healthy: bool,
}

impl Offer {
    fn has_its_devices(&self) -> bool {
        self.devices.values().all(|path| path.exists())
    }
}

impl CurrentOffer {
    pub(crate) fn new(offer: Offer) -> Self {
        Self { is_healthy: offer.has_its_devices(), offer }
    }

    /// Looks for the device nodes again, and returns whether the health has changed.
    pub(crate) fn check_health(&mut self) -> bool {
        let was_healthy = self.is_healthy;
        self.is_healthy = self.offer.has_its_devices();
        self.is_healthy != was_healthy
    }

    pub(crate) fn list(&self) -> wire::ListAndWatchResponse {
        let health = if self.is_healthy { "Healthy" } else { "Unhealthy" };
        let device =
            |number: u32| wire::Device { id: number.to_string(), health: health.to_owned() };
        wire::ListAndWatchResponse { devices: (0..self.offer.count).map(device).collect() }
    }

    pub(crate) fn allocate(
        &self,
        request: &wire::AllocateRequest,
    ) -> tonic::Result<wire::AllocateResponse> {
        // The kubelet may ask for a device before it has read that the device is withdrawn or
        // unhealthy.
        if self.offer.count == 0 || !self.is_healthy {
            return Err(Status::unavailable("the resource is withdrawn, or its device is missing"));
        }
        let mount = |(container_path, host_path): (&String, &String)| wire::Mount {
            container_path: container_path.clone(),
            host_path: host_path.clone(),
            read_only: true,
        };
        let device = |path: &String| wire::DeviceSpec {
            container_path: path.clone(),
            host_path: path.clone(),
            permissions: "mrw".to_owned(),
        };
        let allocation = |_| wire::Allocation {
            envs: self.offer.env.clone(),
            mounts: self.offer.mounts.iter().map(mount).collect(),
            devices: self.offer.devices.keys().map(device).collect(),
        };
        Ok(wire::AllocateResponse {
            containers: request.containers.iter().map(allocation).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn healthy(offer: Offer) -> CurrentOffer {
        CurrentOffer { offer, is_healthy: true }
    }

    fn offer_of(count: u32) -> Offer {
        Offer { count, ..Offer::default() }
    }

    fn request_for(containers: usize) -> wire::AllocateRequest {
        wire::AllocateRequest { containers: vec![(); containers] }
    }

    fn listed(current: &CurrentOffer) -> Vec<String> {
        let devices = current.list().devices.into_iter();
        devices.map(|device| format!("{} {}", device.id, device.health)).collect()
    }

    #[test]
    fn each_device_is_listed_under_its_own_id() {
        assert_eq!(listed(&healthy(offer_of(2))), ["0 Healthy", "1 Healthy"]);
    }

    #[test]
    fn an_offer_is_healthy_only_while_every_device_node_exists() {
        let folder = tempfile::tempdir().unwrap();
        let device = folder.path().join("late");
        let mut offer = offer_of(1);
        offer.devices.insert("/dev/early".to_owned(), folder.path().to_owned());
        offer.devices.insert("/dev/late".to_owned(), device.clone());
        let mut current = CurrentOffer::new(offer);
        assert_eq!(listed(&current), ["0 Unhealthy"]);
        assert!(!current.check_health());

        std::fs::write(device, "").unwrap();
        assert!(current.check_health());
        assert_eq!(listed(&current), ["0 Healthy"]);
    }

    #[test]
    fn nothing_is_allocated_of_an_offer_that_is_withdrawn_or_unhealthy() {
        let unhealthy = CurrentOffer { offer: offer_of(1), is_healthy: false };
        for current in [healthy(offer_of(0)), unhealthy] {
            let refusal = current.allocate(&request_for(1)).unwrap_err();
            assert_eq!(refusal.code(), tonic::Code::Unavailable, "{current:?}");
        }
    }

    #[test]
    fn every_container_gets_the_devices_by_their_node_paths_and_read_only_mounts() {
        let mut offer = offer_of(5);
        offer.devices.insert("/dev/kvm".to_owned(), "/host/dev/kvm".into());
        offer.mounts.insert("/lib/a.so".to_owned(), "/opt/a.so".to_owned());
        offer.env.insert("LD_PRELOAD".to_owned(), "/lib/a.so".to_owned());
        let containers = healthy(offer).allocate(&request_for(2)).unwrap().containers;
        assert_eq!(containers.len(), 2);
        for wire::Allocation { envs, mounts, devices } in containers {
            assert_eq!(envs["LD_PRELOAD"], "/lib/a.so");
            assert_eq!(
                [&mounts[0].container_path, &mounts[0].host_path],
                ["/lib/a.so", "/opt/a.so"]
            );
            assert!(mounts[0].read_only);
            assert_eq!([&devices[0].container_path, &devices[0].host_path], ["/dev/kvm"; 2]);
            assert_eq!(devices[0].permissions, "mrw");
        }
    }
}
