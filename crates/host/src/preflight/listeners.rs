//! What containerd needs of the node as it starts, and a rehearsal cannot try. No I/O.

use std::collections::BTreeSet;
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

/// A socket that listens, from a line of `/proc/net/tcp` or `tcp6`.
struct Listener {
    address: SocketAddr,
    inode: u64,
}

impl Listener {
    fn parse(line: &str) -> Option<Self> {
        const LISTENING: &str = "0A";
        let fields: Vec<&str> = line.split_whitespace().collect();
        let [_, local, _, LISTENING, _, _, _, _, _, inode, ..] = fields[..] else { return None };
        let (ip, port) = local.split_once(':')?;
        // The kernel prints each four bytes as one number, in the machine's own order.
        let bytes = hex::decode(ip).ok()?;
        let words = bytes.as_chunks::<4>().0.iter();
        let bytes: Vec<u8> =
            words.flat_map(|word| u32::from_be_bytes(*word).to_ne_bytes()).collect();
        let ip = match <[u8; 4]>::try_from(&bytes[..]) {
            Ok(v4) => IpAddr::from(v4),
            Err(_) => IpAddr::from(<[u8; 16]>::try_from(&bytes[..]).ok()?).to_canonical(),
        };
        let address = SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?);
        Some(Self { address, inode: inode.parse().ok()? })
    }

    /// Whether nothing else can listen on `host` and `port`. A name may stand for any address.
    fn blocks(&self, host: &str, port: u16) -> bool {
        let ip = self.address.ip();
        let wanted = host.trim_matches(['[', ']']).parse::<IpAddr>().ok();
        self.address.port() == port
            && wanted
                .is_none_or(|wanted| wanted == ip || wanted.is_unspecified() || ip.is_unspecified())
    }
}

/// Another program's address that is in the way of one in `dump`. `tables` is the text of
/// `/proc/net/tcp` and `tcp6`, and `own` are the inodes of the running daemon's sockets.
pub(super) fn first_taken(dump: &Table, tables: &str, own: &BTreeSet<u64>) -> Option<SocketAddr> {
    let (daemons, others): (Vec<Listener>, Vec<Listener>) =
        tables.lines().filter_map(Listener::parse).partition(|found| own.contains(&found.inode));
    let cri = |key: &str| text(dump, &["plugins", "io.containerd.grpc.v1.cri", key]);
    let streams =
        cri("stream_server_port").map(|port| (cri("stream_server_address").unwrap_or(""), port));
    let servers = ADDRESSES.iter().filter_map(|path| text(dump, path)?.rsplit_once(':'));
    servers.chain(streams).find_map(|(host, port)| {
        let port: u16 = port.parse().ok()?;
        if daemons.iter().any(|listener| listener.blocks(host, port)) {
            return None;
        }
        others.iter().find(|listener| listener.blocks(host, port)).map(|found| found.address)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_taken_only_by_another_programs_listener_on_an_address_that_overlaps() {
        let tables = "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when\n\
            0: 0100007F:053A 00000000:0000 0A 0:0 00:0 0 0 0 71 1\n\
            1: 0100007F:0050 0100007F:9000 01 0:0 00:0 0 0 0 72 1\n\
            0: 00000000000000000000000000000000:0051 0:0000 0A 0:0 00:0 0 0 0 73 1\n";
        let is_taken = |address: &str, own: u64| {
            let dump = format!("metrics.address = '{address}'").parse().unwrap();
            first_taken(&dump, tables, &BTreeSet::from([own])).is_some()
        };
        for address in ["127.0.0.1:1338", "0.0.0.0:1338", ":1338", "10.0.0.5:81"] {
            assert!(is_taken(address, 0), "{address}");
        }
        assert!(!is_taken("127.0.0.1:1338", 71), "the daemon's own");
        assert!(!is_taken("10.0.0.5:1338", 0) && !is_taken("127.0.0.1:80", 0));
    }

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
