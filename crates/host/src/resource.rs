//! A runtime's extended resource: what it comes to on this node, and who uses it.

use std::collections::BTreeMap;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use glob::{MatchOptions, Pattern};
use shimwright_api::{DevicePlugin, Name, Payload, ResourceName, Revision};
use shimwright_device_plugin::{Offer, Plugin};
use tokio::time::{Instant, sleep};

use crate::inventory::Inventory;
use crate::placement::Placement;
use crate::process::Process;
use crate::record::Record;
use crate::root::failed;
use crate::service::ASK_EVERY;
use crate::{Change, Error, Host};

/// The kubelet has this one wherever its own directory is.
const PLUGINS: &str = "/var/lib/kubelet/device-plugins";
const KUBELET: &str = "/var/lib/kubelet";
const POD_RESOURCES: &str = "pod-resources/kubelet.sock";
/// udev may be the one to make a device, a moment after its module is loaded.
const DEVICE_PATIENCE: Duration = Duration::from_secs(5);

/// The device plugins of a node's runtimes. They are served until this is dropped.
#[derive(Debug, Default)]
pub struct DevicePlugins(BTreeMap<Name, Served>);

#[derive(Debug)]
struct Served {
    /// `None` for a runtime that has no resource.
    plugin: Option<(ResourceName, Plugin)>,
    offered: Option<Revision>,
}

impl DevicePlugins {
    /// Offers the resources of exactly these runtimes, as they are installed. It needs a Tokio runtime.
    pub fn offer(&mut self, host: &Host, runtimes: &[(Name, Revision)]) {
        let known = Vec::from_iter(self.0.keys().cloned());
        known
            .iter()
            .filter(|name| runtimes.iter().all(|it| it.0 != **name))
            .for_each(|it| self.withdraw(it));
        for (name, revision) in runtimes {
            if self.0.get(name).is_none_or(|it| it.offered.as_ref() != Some(revision))
                && let Err(error) = self.serve(host, name, revision)
            {
                tracing::error!(runtime = name.as_str(), %error, "cannot offer its resource");
            }
        }
    }

    fn serve(&mut self, host: &Host, name: &Name, revision: &Revision) -> Result<(), Error> {
        let record = host.record()?;
        let Some(payload) = record.runtimes.get(name) else { return Ok(()) };
        let (mut plugin, earlier) = (None, self.0.remove(name).and_then(|it| it.plugin));
        if let Some(wanted) = &payload.device_plugin {
            let offer = host.offer(&host.place(&record, name, payload)?, wanted)?;
            let folder = host.root.local(PLUGINS.into()).map_err(failed("open", PLUGINS.into()))?;
            // A runtime that has handed its resource over lets go of the socket.
            self.0.retain(|_, it| it.plugin.as_ref().is_none_or(|it| it.0 != wanted.resource));
            let start =
                || (wanted.resource.clone(), Plugin::start(&folder, wanted.resource.as_str()));
            plugin
                .insert(earlier.filter(|it| it.0 == wanted.resource).unwrap_or_else(start))
                .1
                .offer(offer);
        }
        self.0.insert(name.clone(), Served { plugin, offered: Some(revision.clone()) });
        Ok(())
    }

    /// Stops new pods from getting a runtime's resource, until it is offered again.
    pub fn withdraw(&mut self, name: &Name) {
        if let Some(served) = self.0.get_mut(name) {
            served.offered = None;
            served.plugin.iter().for_each(|it| it.1.withdraw());
        }
    }

    /// Stops serving the runtimes that `keeps` refuses.
    pub fn retain(&mut self, keeps: impl Fn(&Name) -> bool) {
        self.0.retain(|name, _| keeps(name));
    }
}

impl Change {
    /// The resource whose pods would lose their files, and maybe their module.
    fn outdated_resource<'a>(&self, record: &'a Record) -> Option<&'a ResourceName> {
        let old = record.runtimes.get(self.name())?;
        let resource = &old.device_plugin.as_ref()?.resource;
        self.payload().is_none_or(|new| new.revision() != old.revision()).then_some(resource)
    }
}

impl Host {
    /// Whether a change must wait until no pod has the runtime's resource.
    pub fn needs_resource_withdrawn(&self, change: &Change) -> bool {
        self.record().is_ok_and(|record| change.outdated_resource(&record).is_some())
    }

    pub(crate) async fn ensure_resource_unused(
        &self,
        record: &Record,
        change: &Change,
    ) -> Result<(), Error> {
        let Some(resource) = change.outdated_resource(record).filter(|_| self.socket.is_some())
        else {
            return Ok(());
        };
        let directory = Process::kubelet(&self.root).and_then(|it| it.path_flag(&["root-dir"]));
        let socket = directory.unwrap_or(KUBELET.into()).join(POD_RESOURCES);
        // No kubelet has run here, so no pod has.
        if !self.root.exists(&socket) {
            return Ok(());
        }
        let local = self.root.local(&socket).map_err(failed("open", &socket))?;
        match shimwright_device_plugin::pods_using(&local, resource.as_str()).await {
            Ok(pods) if pods.is_empty() => Ok(()),
            Ok(pods) => Err(Error::ResourceInUse { resource: resource.clone(), pods }),
            Err(cause) => Err(Error::Kubelet(resource.clone(), cause)),
        }
    }

    pub(crate) async fn prove_devices(
        &self,
        placement: &Placement,
        payload: &Payload,
    ) -> Result<(), Error> {
        let deadline = Instant::now() + DEVICE_PATIENCE;
        for device in placement.devices(payload) {
            while !self.root.exists(&device) {
                if Instant::now() > deadline {
                    return Err(Error::NoDevice(device));
                }
                sleep(ASK_EVERY).await;
            }
        }
        Ok(())
    }

    /// It fails if a mount matches nothing.
    pub(crate) fn offer(
        &self,
        placement: &Placement,
        wanted: &DevicePlugin,
    ) -> Result<Offer, Error> {
        let (mut offer, expand) = (Offer::default(), |text: &str| placement.variables.expand(text));
        offer.count = wanted.count;
        offer.env.extend(wanted.env.iter().map(|(key, it)| (key.to_string(), expand(it.as_str()))));
        for device in wanted.devices.iter().map(|it| placement.inside(it.as_str())) {
            let local = self.root.local(&device).map_err(failed("open", &device))?;
            offer.devices.insert(device.into_string(), local);
        }
        let inventory = Inventory::load(&self.root, &placement.own_directory()).unwrap_or_default();
        let (live, options) = (
            placement.inside(""),
            MatchOptions { require_literal_separator: true, ..MatchOptions::new() },
        );
        for mount in &wanted.mounts {
            let path = placement.inside(mount.path.as_str());
            let missing = |problem| Error::MissingFile {
                user: "devicePlugin".to_owned(),
                path: path.clone(),
                problem,
            };
            let pattern = path.strip_prefix(&live).map_or("", Utf8Path::as_str);
            let pattern = Pattern::new(pattern).map_err(|_| missing("is not a pattern"))?;
            let folder = Utf8PathBuf::from(expand(mount.container_path.as_str()));
            let matches = inventory.paths().filter(|it| pattern.matches_with(it.as_str(), options));
            let mut mounts = matches
                .filter_map(|it| Some((folder.join(it.file_name()?), live.join(it))))
                .peekable();
            mounts.peek().ok_or_else(|| missing("matches nothing"))?;
            offer.mounts.extend(mounts.map(|(inside, outside)| (inside.into(), outside.into())));
        }
        Ok(offer)
    }
}

impl Placement {
    pub(crate) fn devices(&self, payload: &Payload) -> Vec<Utf8PathBuf> {
        let devices = payload.device_plugin.iter().flat_map(|it| &it.devices);
        devices.map(|it| self.inside(it.as_str())).collect()
    }
}
