//! Checks that containerd could listen on the addresses in its config, and join its cgroup. A
//! rehearsal cannot, because it can listen anywhere and joins no cgroup.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use camino::Utf8Path;
use shimwright_containerd_config::tables::text;
use toml::Table;

/// containerd exits if it cannot listen on one of these. The last three are config version 4's.
const ADDRESSES: [&[&str]; 6] = [
    &["metrics", "address"],
    &["grpc", "tcp_address"],
    &["debug", "address"],
    &["plugins", "io.containerd.server.v1.metrics", "address"],
    &["plugins", "io.containerd.server.v1.grpc-tcp", "address"],
    &["plugins", "io.containerd.server.v1.debug", "address"],
];

/// A socket that listens, as one process sees it.
pub struct TcpListener {
    /// Where it listens.
    pub address: SocketAddr,
    /// Whether that process is the one that has it open.
    pub is_own: bool,
}

/// The network namespace of the running daemon.
pub struct DaemonNetwork {
    /// Its addresses.
    pub local: LocalAddresses,
    /// Its sockets that listen.
    pub listeners: Vec<TcpListener>,
}

/// Why containerd might not start on the config `dump`. `binds_anywhere` says whether
/// `ip_nonlocal_bind` is on for an address's family.
pub fn obstacle_to_start(
    dump: &Table,
    network: &DaemonNetwork,
    binds_anywhere: impl Fn(IpAddr) -> bool,
    exists: impl Fn(&Utf8Path) -> bool,
) -> Option<String> {
    if let Some(address) = network.local.first_missing(dump)
        && !binds_anywhere(address.ip())
    {
        return Some(format!("it is to listen on {address}, which is no address of the node"));
    }
    if let Some(taken) = first_taken(dump, &network.listeners) {
        let port = taken.port();
        return Some(format!(
            "it is to listen on port {port}, and another program listens on {taken}"
        ));
    }
    // If the running daemon had loaded this cgroup setting, the cgroup would exist. On cgroup v1
    // containerd would try to create it, and nothing tells beforehand whether it can.
    let path = text(dump, &["cgroup", "path"])?;
    let is_under = |top: &str| exists(&Utf8Path::new(top).join(path.trim_start_matches('/')));
    if is_under("/sys/fs/cgroup") || is_under("/sys/fs/cgroup/cpu") {
        return None;
    }
    Some(format!("it is to join the cgroup {path}, which the node lacks"))
}

/// The addresses of one network namespace, as `/proc/<pid>/net` shows them.
pub struct LocalAddresses {
    addresses: Vec<IpAddr>,
}

impl LocalAddresses {
    /// Parses the texts of the files `fib_trie` and `if_inet6`, which list the IPv4 and the IPv6
    /// addresses.
    pub fn parse(fib_trie: &str, if_inet6: &str) -> Self {
        let lines = fib_trie.lines().map(str::trim);
        let leaves = lines.clone().zip(lines.skip(1));
        let local = leaves.filter(|(_, kind)| kind.ends_with("host LOCAL"));
        let v4 = local.filter_map(|(leaf, _)| leaf.strip_prefix("|-- ")?.parse().ok());
        let v6 = if_inet6.lines().filter_map(|line| {
            let bits = u128::from_str_radix(line.split(' ').next()?, 16).ok()?;
            Some(IpAddr::V6(Ipv6Addr::from_bits(bits)))
        });
        Self { addresses: v4.chain(v6).collect() }
    }

    /// The first address in `dump` that containerd is to listen on, and that the node lacks.
    fn first_missing(&self, dump: &Table) -> Option<SocketAddr> {
        let mut wanted = ADDRESSES.iter().filter_map(|path| text(dump, path)?.parse().ok());
        wanted.find(|address: &SocketAddr| {
            let ip = address.ip();
            !(ip.is_unspecified() || ip.is_loopback() || self.addresses.contains(&ip))
        })
    }
}

/// Whether `listener` keeps others from listening on `host` and `port`. A host name may stand for
/// any address.
fn blocks(listener: &TcpListener, host: &str, port: u16) -> bool {
    let ip = listener.address.ip();
    let wanted = host.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    listener.address.port() == port
        && wanted
            .is_none_or(|wanted| wanted == ip || wanted.is_unspecified() || ip.is_unspecified())
}

/// The first address on which another program listens, and that clashes with one in `dump`.
/// `listeners` are those in the running daemon's network namespace.
fn first_taken(dump: &Table, listeners: &[TcpListener]) -> Option<SocketAddr> {
    let cri = |key: &str| text(dump, &["plugins", "io.containerd.grpc.v1.cri", key]);
    let streams =
        cri("stream_server_port").map(|port| (cri("stream_server_address").unwrap_or(""), port));
    let servers = ADDRESSES.iter().filter_map(|path| text(dump, path)?.rsplit_once(':'));
    servers.chain(streams).find_map(|(host, port)| {
        let port: u16 = port.parse().ok()?;
        let mut in_the_way = listeners.iter().filter(|listener| blocks(listener, host, port));
        if in_the_way.clone().any(|listener| listener.is_own) {
            return None;
        }
        in_the_way.next().map(|listener| listener.address)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_taken_only_by_another_programs_listener_on_an_address_that_overlaps() {
        let is_taken = |address: &str, is_own: bool| {
            let listener =
                |address: &str| TcpListener { address: address.parse().unwrap(), is_own };
            let dump = format!("metrics.address = '{address}'").parse().unwrap();
            first_taken(&dump, &["127.0.0.1:1338", "[::]:81"].map(listener)).is_some()
        };
        for address in ["127.0.0.1:1338", "0.0.0.0:1338", ":1338", "10.0.0.5:81"] {
            assert!(is_taken(address, false), "{address}");
        }
        assert!(!is_taken("127.0.0.1:1338", true), "the daemon's own");
        assert!(!is_taken("10.0.0.5:1338", false) && !is_taken("127.0.0.1:80", false));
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
