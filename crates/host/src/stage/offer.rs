//! What a runtime's device plugin gives to a pod on this node.

use camino::{Utf8Path, Utf8PathBuf};
use glob::{MatchOptions, Pattern};
use shimwright_api::DevicePlugin;
use shimwright_device_plugin::Offer;
use shimwright_node_plan::placement::Placement;
use shimwright_node_plan::record::Inventory;

use crate::interface::error::Error;
use crate::node::context::Node;
use crate::sys::root::failed;

/// The devices, variables and mounts of `wanted`, as this node has them. Fails if a mount matches
/// no file of the revision.
pub(crate) fn offer_of(
    node: &Node,
    placement: &Placement,
    wanted: &DevicePlugin,
) -> Result<Offer, Error> {
    let expand = |text: &str| placement.variables.expand(text);
    let mut offer = Offer::default();
    offer.count = wanted.count;
    offer
        .env
        .extend(wanted.env.iter().map(|(key, value)| (key.to_string(), expand(value.as_str()))));
    for device in wanted.devices.iter().map(|path| placement.inside(path.as_str())) {
        let local = node.root.local(&device).map_err(failed("open", &device))?;
        offer.devices.insert(device.into_string(), local);
    }
    let live = placement.inside("");
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    for mount in &wanted.mounts {
        let path = placement.inside(mount.path.as_str());
        let pattern = path.strip_prefix(&live).map_or("", Utf8Path::as_str);
        let pattern = Pattern::new(pattern)
            .map_err(|cause| Error::MountPattern(path.clone(), cause.into()))?;
        let folder = Utf8PathBuf::from(expand(mount.container_path.as_str()));
        let mut mounts = Vec::new();
        let inventory = Inventory::scan(&node.root, &placement.own_directory(), |file, _| {
            if pattern.matches_with(file.as_str(), options)
                && let Some(name) = file.file_name()
            {
                mounts.push((folder.join(name), live.join(&file)));
            }
        });
        if inventory.is_none() || mounts.is_empty() {
            let user = "devicePlugin".to_owned();
            return Err(Error::MissingFile {
                user,
                path: path.clone(),
                problem: "matches nothing",
            });
        }
        offer
            .mounts
            .extend(mounts.into_iter().map(|(inside, outside)| (inside.into(), outside.into())));
    }
    Ok(offer)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use shimwright_api::{Name, Payload};
    use shimwright_node_plan::record::Record;

    use super::*;
    use crate::interface::settings::Settings;

    #[test]
    fn a_device_plugins_environment_has_the_nodes_cgroup_driver() {
        let scratch = tempfile::tempdir().unwrap();
        let node = Node::open(Settings::new(scratch.path())).unwrap();
        let plugin =
            json!({"resource": "example.com/a", "count": 1, "env": {"DRIVER": "$(systemdCgroup)"}});
        let payload: Payload = serde_json::from_value(json!({"devicePlugin": plugin})).unwrap();
        let name: Name = "a".parse().unwrap();
        let record = Record { systemd_cgroup: [name.clone()].into(), ..Record::default() };
        let placement = node.place(&record, &name, &payload).unwrap();
        let offer = offer_of(&node, &placement, payload.device_plugin.as_ref().unwrap()).unwrap();
        assert_eq!(offer.env["DRIVER"], "true");
    }
}
