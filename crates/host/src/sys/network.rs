//! The network interfaces of the node, or of a pod.

use std::io;

use camino::Utf8Path;
use nix::libc;
use shimwright_node_plan::modules::interfaces::Interface;

use super::namespaces::in_namespaces_of;
use super::on_node::ensure_on_node;
use super::root::{Root, failed};
use super::rtnetlink::{Rtnetlink, attribute, u32_at};
use crate::interface::error::Error;

/// The size of `ifinfomsg`, which comes before an interface's attributes.
const LINK_HEADER_BYTES: usize = 16;
/// The size of `ifaddrmsg`, which comes before an address's attributes.
const ADDRESS_HEADER_BYTES: usize = 8;
/// The interface that a VXLAN is built on, among the attributes of its kind.
const IFLA_VXLAN_LINK: u16 = 3;

/// The interfaces of the node itself. The installer's pod has others.
pub(crate) fn interfaces_of_node(root: &Root) -> Result<Vec<Interface>, Error> {
    ensure_on_node(root).map_err(cannot_list(1))?;
    interfaces_of(1)
}

/// The interfaces in the network namespace of a process.
pub(crate) fn interfaces_of(pid: u32) -> Result<Vec<Interface>, Error> {
    let mut interfaces = in_namespaces_of(pid, &["net"], list).map_err(cannot_list(pid))?;
    // sysfs shows the interfaces of the namespace that mounted it, so the process's own is read.
    if let Ok(files) = Root::open(format!("/proc/{pid}/root").as_ref()) {
        for interface in &mut interfaces {
            add_hardware(&files, interface);
        }
    }
    Ok(interfaces)
}

fn cannot_list(pid: u32) -> impl FnOnce(io::Error) -> Error {
    move |cause| {
        let namespace = format!("/proc/{pid}/ns/net");
        failed("list the network interfaces in", Utf8Path::new(&namespace))(cause)
    }
}

/// The interfaces in this thread's namespace, without their hardware.
fn list() -> io::Result<Vec<Interface>> {
    let kernel = Rtnetlink::open()?;
    let links = kernel.list(libc::RTM_GETLINK, &[0; LINK_HEADER_BYTES])?;
    let mut interfaces = Vec::from_iter(links.iter().filter_map(|body| parse_link(body)));
    for body in kernel.list(libc::RTM_GETADDR, &[0; ADDRESS_HEADER_BYTES])? {
        let index = u32_at(&body, 4);
        if let Some(family) = family_if_usable(&body)
            && let Some(owner) = interfaces.iter_mut().find(|owner| Some(owner.index) == index)
        {
            owner.has_ipv4 |= family == libc::AF_INET;
            owner.has_ipv6 |= family == libc::AF_INET6;
        }
    }
    Ok(interfaces)
}

fn parse_link(body: &[u8]) -> Option<Interface> {
    let text = |value: &[u8]| String::from_utf8_lossy(value).trim_end_matches('\0').to_owned();
    let flags = u32_at(body, 8)?.cast_signed();
    let attributes = body.get(LINK_HEADER_BYTES..)?;
    let of_kind = attribute(attributes, libc::IFLA_LINKINFO).unwrap_or_default();
    let kind = text(attribute(of_kind, libc::IFLA_INFO_KIND).unwrap_or_default());
    let link = if kind == "vxlan" {
        attribute(of_kind, libc::IFLA_INFO_DATA).and_then(|data| attribute(data, IFLA_VXLAN_LINK))
    } else {
        attribute(attributes, libc::IFLA_LINK)
    };
    Some(Interface {
        index: u32_at(body, 4)?,
        name: text(attribute(attributes, libc::IFLA_IFNAME)?),
        kind,
        link: link.and_then(|value| u32_at(value, 0)),
        is_link_elsewhere: attribute(attributes, libc::IFLA_LINK_NETNSID).is_some(),
        is_up: flags & libc::IFF_UP != 0,
        has_carrier: flags & libc::IFF_LOWER_UP != 0 && flags & libc::IFF_RUNNING != 0,
        has_master: attribute(attributes, libc::IFLA_MASTER).is_some(),
        ..Interface::default()
    })
}

/// The family of an address, unless it is link-local or still being checked for a duplicate.
fn family_if_usable(body: &[u8]) -> Option<libc::c_int> {
    let [family, _prefix_length, flags, scope] = *body.first_chunk::<4>()?;
    let family = libc::c_int::from(family);
    let address = attribute(body.get(ADDRESS_HEADER_BYTES..)?, libc::IFA_ADDRESS)?;
    // A DHCP client that gets no lease may fall back on such an address, and give it any scope.
    let is_fallback = family == libc::AF_INET && address.starts_with(&[169, 254]);
    let is_tentative = u32::from(flags) & libc::IFA_F_TENTATIVE != 0;
    (scope < libc::RT_SCOPE_LINK && !is_fallback && !is_tentative).then_some(family)
}

/// Fills in the device and the drivers of an interface, if it has any.
fn add_hardware(files: &Root, interface: &mut Interface) {
    let folder = Utf8Path::new("/sys/class/net").join(&interface.name);
    let device = folder.join("device");
    if !files.exists(&device) {
        return;
    }
    // A pod may have the node's sysfs, in which this name is another interface's.
    let index = files.text(&folder.join("ifindex")).ok().flatten().unwrap_or_default();
    if index.trim() != interface.index.to_string() {
        return;
    }
    let Ok(device) = files.real(&device) else { return };
    for level in device.ancestors() {
        for link in ["driver/module", "physfn/driver/module"] {
            if let Some(module) = files.link(&level.join(link)) {
                interface.drivers.extend(module.file_name().map(str::to_owned));
            }
        }
    }
    interface.device = Some(device);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loopback_interface_is_listed_with_no_link_and_no_master() {
        let interfaces = list().unwrap();
        let loopback = interfaces.iter().find(|interface| interface.index == 1).unwrap();
        assert_eq!(loopback.name, "lo");
        assert!(loopback.link.is_none() && !loopback.has_master);
    }
}
