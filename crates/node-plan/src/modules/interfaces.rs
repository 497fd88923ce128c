//! Which network interfaces an unload of modules destroys, and whether they have come back.
//!
//! The kernel does not count an interface as a use of its driver, so `rmmod` succeeds under it.

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};
use shimwright_api::Reason;

/// The kinds of interface that come in pairs, and that CNI plugins make and delete with each pod.
const PAIRS: [&str; 2] = ["veth", "netkit"];

/// One interface of a network namespace.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Interface {
    /// Its index in its namespace.
    pub index: u32,
    /// Its name.
    pub name: String,
    /// The kind of a virtual interface, as `ip link add` spells it. Empty for any other.
    pub kind: String,
    /// The folder of its hardware in sysfs.
    pub device: Option<Utf8PathBuf>,
    /// The modules that drive that hardware, its buses, and the physical function of a virtual one.
    pub drivers: Vec<String>,
    /// The index of the interface that it is built on, or of its peer if it is one of a pair.
    pub link: Option<u32>,
    /// Whether the kernel says that `link` is in another namespace.
    pub is_link_elsewhere: bool,
    /// Whether it has been set up.
    pub is_up: bool,
    /// Whether it can pass packets.
    pub has_carrier: bool,
    /// Whether it is a port of a bond, a bridge or the like.
    pub has_master: bool,
    /// Whether it has an IPv4 address that is not link-local.
    pub has_ipv4: bool,
    /// Whether it has an IPv6 address that is not link-local.
    pub has_ipv6: bool,
}

impl Interface {
    fn is_one_of_a_pair(&self) -> bool {
        PAIRS.contains(&self.kind.as_str())
    }

    fn is_made_by(&self, modules: &[String]) -> bool {
        let module_of_kind = match self.kind.as_str() {
            "bond" => "bonding",
            "vlan" => "8021q",
            "gre" | "gretap" | "erspan" => "ip_gre",
            same => same,
        };
        modules.iter().any(|module| module == module_of_kind || self.drivers.contains(module))
    }

    /// Whether it is built on `lower`, provided that its link is in the namespace of that one.
    fn is_built_on(&self, lower: &Self) -> bool {
        !self.is_one_of_a_pair() && self.link == Some(lower.index)
    }

    fn has_device_of(&self, other: &Self) -> bool {
        self.device.is_some() && self.device == other.device
    }

    /// How it works less well than `old` did, worded to follow a name. Any address of a family will
    /// do, since DHCP may give another.
    fn shortfall_from(&self, old: &Self) -> Option<&'static str> {
        if !self.is_up {
            Some("is down")
        } else if !self.has_carrier {
            Some("has no carrier")
        } else if old.has_master && !self.has_master {
            Some("is not in its bond or bridge")
        } else if old.has_ipv4 && !self.has_ipv4 {
            Some("has no IPv4 address")
        } else if old.has_ipv6 && !self.has_ipv6 {
            Some("has no IPv6 address")
        } else {
            None
        }
    }
}

/// Those of the `node`'s interfaces that go with `modules`: their own, and all that are built on
/// those, such as a VLAN.
pub fn destroyed_by<'a>(modules: &[String], node: &'a [Interface]) -> Vec<&'a Interface> {
    let (mut destroyed, mut others): (Vec<&Interface>, Vec<&Interface>) =
        node.iter().partition(|interface| interface.is_made_by(modules));
    while let Some(position) = others.iter().position(|upper| {
        !upper.is_link_elsewhere && destroyed.iter().any(|lower| upper.is_built_on(lower))
    }) {
        destroyed.push(others.remove(position));
    }
    destroyed
}

/// Those of the node's `destroyed` interfaces that work, and so must come back.
pub fn owed(destroyed: &[&Interface]) -> Vec<Interface> {
    let is_owed = |interface: &&Interface| {
        interface.is_up && interface.has_carrier && !interface.is_one_of_a_pair()
    };
    destroyed.iter().copied().filter(is_owed).cloned().collect()
}

/// Whether a `pod` would lose one of its interfaces as `modules` go, and with them the node's
/// `destroyed` ones. Nothing makes a pod's interface again while the pod lives.
pub fn is_cut_off(pod: &[Interface], modules: &[String], destroyed: &[&Interface]) -> bool {
    // An older kernel does not say of an ipvlan that its link is in another namespace.
    let is_linked_to_node = |interface: &Interface| {
        interface.is_link_elsewhere || pod.iter().all(|own| interface.link != Some(own.index))
    };
    // A tunnel's module puts an idle interface in every namespace, so only those that are up count.
    pod.iter().filter(|interface| interface.is_up).any(|interface| {
        interface.is_made_by(modules)
            || (is_linked_to_node(interface)
                && destroyed.iter().any(|lower| interface.is_built_on(lower)))
    })
}

/// What is wrong with each `owed` interface that does not work as it did, such as `eth1 is down`.
///
/// Another driver may give the same hardware another name, and one device may have several ports.
/// So each interface that the node has `now` stands for one that is owed, the surest matches first.
pub fn not_back(owed: &[Interface], now: &[Interface]) -> Vec<String> {
    let rules: [fn(&Interface, &Interface) -> bool; 3] = [
        |old, new| old.name == new.name && old.device == new.device,
        |old, new| old.has_device_of(new),
        |old, new| old.name == new.name,
    ];
    let mut missing = Vec::from_iter(owed);
    let mut unmatched = Vec::from_iter(now);
    for is_same in rules {
        missing.retain(|old| {
            let successor = unmatched
                .iter()
                .position(|new| is_same(old, new) && new.shortfall_from(old).is_none());
            if let Some(position) = successor {
                unmatched.remove(position);
            }
            successor.is_none()
        });
    }
    let describe = |old: &Interface| {
        let successor = rules
            .iter()
            .find_map(|is_same| unmatched.iter().copied().find(|new| is_same(old, new)));
        let shortfall = successor.and_then(|new| new.shortfall_from(old));
        format!("{} {}", old.name, shortfall.unwrap_or("is gone"))
    };
    missing.into_iter().map(describe).collect()
}

/// Whether a change that has failed for `reason` must not be repeated by a repair, since each try
/// would take the `owed` interfaces down and fail again. `now` is the node after the undo.
pub fn bars_repairs(reason: Reason, owed: &[Interface], now: &[Interface]) -> bool {
    let may_clear = matches!(reason, Reason::NodeError | Reason::PodsRunning);
    // The kernel gives an interface that is made again a new index.
    let was_destroyed = |old: &Interface| now.iter().all(|new| new.index != old.index);
    !may_clear && owed.iter().any(was_destroyed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn working(index: u32, name: &str, kind: &str, link: Option<u32>) -> Interface {
        Interface {
            index,
            name: name.to_owned(),
            kind: kind.to_owned(),
            link,
            is_up: true,
            has_carrier: true,
            ..Interface::default()
        }
    }

    fn card(index: u32, name: &str, device: &str, driver: &str) -> Interface {
        Interface {
            device: Some(device.into()),
            drivers: vec![driver.to_owned()],
            has_ipv4: true,
            ..working(index, name, "", None)
        }
    }

    fn node() -> Vec<Interface> {
        vec![
            card(2, "eth0", "a", "igb"),
            card(3, "eth1", "b", "sfc"),
            Interface { has_carrier: false, ..card(4, "unplugged", "c", "sfc") },
            working(5, "overlay", "vxlan", Some(6)),
            working(6, "eth1.7", "vlan", Some(3)),
            working(7, "veth1", "veth", Some(3)),
            Interface { is_link_elsewhere: true, ..working(8, "foreign", "macvlan", Some(3)) },
        ]
    }

    fn owed_without(module: &str) -> Vec<String> {
        let owed = owed(&destroyed_by(&[module.to_owned()], &node()));
        owed.into_iter().map(|interface| interface.name).collect()
    }

    #[test]
    fn a_driver_owes_its_working_interfaces_and_those_built_on_them() {
        assert_eq!(owed_without("sfc"), ["eth1", "eth1.7", "overlay"]);
        assert_eq!(owed_without("8021q"), ["eth1.7", "overlay"]);
        assert!(owed_without("onload").is_empty());
        assert!(owed_without("veth").is_empty());
    }

    #[test]
    fn an_interface_is_back_once_it_has_all_that_it_had() {
        let old = Interface { has_master: true, has_ipv6: true, ..card(3, "eth1", "b", "sfc") };
        let judge = |spoil: fn(&mut Interface)| {
            let mut new = Interface { index: 9, ..old.clone() };
            spoil(&mut new);
            not_back(std::slice::from_ref(&old), &[new]).concat()
        };
        assert_eq!(judge(|_| {}), "");
        assert_eq!(judge(|new| new.is_up = false), "eth1 is down");
        assert_eq!(judge(|new| new.has_carrier = false), "eth1 has no carrier");
        assert_eq!(judge(|new| new.has_master = false), "eth1 is not in its bond or bridge");
        assert_eq!(judge(|new| new.has_ipv4 = false), "eth1 has no IPv4 address");
        assert_eq!(judge(|new| new.has_ipv6 = false), "eth1 has no IPv6 address");
    }

    #[test]
    fn a_renamed_interface_is_known_by_its_device_and_stands_for_only_one() {
        let owed = [card(2, "eth0", "a", "sfc"), card(3, "eth1", "b", "sfc")];
        let renamed = [card(8, "ens1np0", "a", "sfc"), card(9, "ens2np0", "b", "sfc")];
        assert!(not_back(&owed, &renamed).is_empty());
        assert_eq!(not_back(&owed, &[card(8, "eth0", "b", "sfc")]), ["eth0 is gone"]);

        let ports = [card(2, "eth0", "a", "sfc"), card(3, "eth1", "a", "sfc")];
        assert_eq!(not_back(&ports, &ports[1..]), ["eth0 is gone"]);
    }

    #[test]
    fn a_failure_that_took_a_link_down_is_not_repeated_unless_it_may_clear() {
        let owed = [card(3, "eth1", "b", "sfc")];
        let made_again = [card(9, "eth1", "b", "sfc")];
        assert!(bars_repairs(Reason::ModuleFailed, &owed, &made_again));
        assert!(bars_repairs(Reason::ModuleFailed, &owed, &[]));
        assert!(bars_repairs(Reason::ProofFailed, &owed, &made_again));

        assert!(!bars_repairs(Reason::ModuleBusy, &owed, &owed));
        assert!(!bars_repairs(Reason::ModuleFailed, &[], &made_again));
        assert!(!bars_repairs(Reason::NodeError, &owed, &made_again));
    }

    #[test]
    fn a_pod_is_cut_off_only_if_an_interface_of_its_own_goes() {
        let node = node();
        let modules = ["sfc".to_owned()];
        let destroyed = destroyed_by(&modules, &node);
        let loses = |pod: &[Interface]| is_cut_off(pod, &modules, &destroyed);
        let child = |kind: &str, link: u32| Interface {
            is_link_elsewhere: true,
            ..working(2, "net1", kind, Some(link))
        };
        assert!(loses(&[child("macvlan", 3)]));
        assert!(loses(&[child("macvlan", 6)]));
        assert!(loses(&[working(2, "net1", "ipvlan", Some(3))]));
        assert!(loses(&[card(2, "net1", "function", "sfc")]));

        assert!(!loses(&[child("macvlan", 2)]));
        assert!(!loses(&[child("veth", 3)]));
        assert!(!loses(&[Interface { is_up: false, ..child("macvlan", 3) }]));
        assert!(!loses(&[working(3, "eth0", "veth", None), working(4, "own", "vlan", Some(3))]));
    }
}
