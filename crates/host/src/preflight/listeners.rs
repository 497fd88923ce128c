//! What containerd needs of the node as it starts, and a rehearsal cannot try. No I/O.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use toml::Table;

use super::unloaded::text;

/// containerd exits if it cannot listen on one of these. The last three are config version 4's.
const ADDRESSES: [&[&str]; 6] = [
    &["metrics", "address"],
    &["grpc", "tcp_address"],
    &["debug", "address"],
    &["plugins", "io.containerd.server.v1.metrics", "address"],
    &["plugins", "io.containerd.server.v1.grpc-tcp", "address"],
    &["plugins", "io.containerd.server.v1.debug", "address"],
];

/// The addresses of one network namespace, as `/proc/<pid>/net` shows them.
pub(super) struct LocalAddresses(Vec<IpAddr>);

impl LocalAddresses {
    pub(super) fn parse(fib_trie: &str, if_inet6: &str) -> Self {
        let lines = fib_trie.lines().map(str::trim);
        let leaves = lines.clone().zip(lines.skip(1));
        let local = leaves.filter(|(_, kind)| kind.ends_with("host LOCAL"));
        let v4 = local.filter_map(|(leaf, _)| leaf.strip_prefix("|-- ")?.parse().ok());
        let v6 = if_inet6.lines().filter_map(|line| {
            let bits = u128::from_str_radix(line.split(' ').next()?, 16).ok()?;
            Some(IpAddr::V6(Ipv6Addr::from_bits(bits)))
        });
        Self(v4.chain(v6).collect())
    }

    /// The first address in `dump` that containerd is to listen on, and that the node lacks.
    pub(super) fn first_missing(&self, dump: &Table) -> Option<SocketAddr> {
        let mut wanted = ADDRESSES.iter().filter_map(|path| text(dump, path)?.parse().ok());
        wanted.find(|address: &SocketAddr| {
            let ip = address.ip();
            !(ip.is_unspecified() || ip.is_loopback() || self.0.contains(&ip))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_address_that_the_node_lacks_is_missing() {
        let trie = "  |-- 10.0.0.0\n     /24 link UNICAST\n  |-- 10.0.0.5\n     /32 host LOCAL\n";
        let node =
            LocalAddresses::parse(trie, "fd000000000000000000000000000005 02 40 00 80 eth0\n");
        let is_missing = |address: &str| {
            node.first_missing(&format!("metrics.address = '{address}'").parse().unwrap()).is_some()
        };
        for there in ["10.0.0.5:1", "[fd00::5]:1", "0.0.0.0:1", "127.0.0.2:1", ":1", "name:1", ""] {
            assert!(!is_missing(there), "{there}");
        }
        assert!(is_missing("10.0.0.0:1") && is_missing("[fd00::6]:1"));
    }
}
