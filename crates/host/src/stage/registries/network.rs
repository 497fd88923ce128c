//! The network as the daemon has it: the node's interfaces and names, and its own proxy.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use shimwright_artifact::{EnterNamespaces, NodeNetwork};

use super::certificates;
use crate::sys::process::Process;
use crate::sys::root::Root;
use crate::sys::socket::Socket;

/// What the C library's resolver reads.
const NAME_FILES: [&str; 2] = ["/etc/hosts", "/etc/resolv.conf"];

/// One of `NAME_FILES`: where this process finds the node's, and where it has its own.
struct NameFile {
    of_node: PathBuf,
    ours: &'static str,
}

/// The daemon's environment and CA certificates, and a way into its network namespace.
pub(super) async fn of_daemon(root: &Root, socket: &Socket) -> NodeNetwork {
    let daemon = socket.pid(root).await.and_then(Process::open);
    let mut network = NodeNetwork::default();
    network.environment = daemon.map(Process::environment).unwrap_or_default();
    let variable = |name: &str| {
        network.environment.get(name).map(String::as_str).filter(|text| !text.is_empty())
    };
    network.certificates =
        certificates::trust_store(root, variable("SSL_CERT_FILE"), variable("SSL_CERT_DIR"));
    network.enter = way_in(root);
    network
}

/// A function that moves its thread onto the node's network. `None` if this process is there
/// already, or cannot see the node's processes.
fn way_in(root: &Root) -> Option<EnterNamespaces> {
    let init = Process::open(1).ok().filter(|init| init.is_in(root).unwrap_or(false))?;
    let network = init.path("ns/net");
    if fs::read_link(&network).ok()? == fs::read_link("/proc/self/ns/net").ok()? {
        return None;
    }
    let find = |path: &'static str| {
        let of_node = root.local(path.into()).ok().filter(|local| local.is_file())?;
        Some(NameFile { of_node, ours: path })
    };
    let files = Vec::from_iter(NAME_FILES.into_iter().filter_map(find));
    Some(Arc::new(move || {
        setns(File::open(&network)?, CloneFlags::CLONE_NEWNET)?;
        put_in_place(&files)
    }))
}

/// Mounts the node's resolver files over ours, for this thread alone. Entering the node's mount
/// namespace would not do: the C library would load the node's NSS modules into this static
/// program.
fn put_in_place(files: &[NameFile]) -> io::Result<()> {
    const NONE: Option<&str> = None;
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;
    for NameFile { of_node, ours } in files {
        mount(Some(of_node), *ours, NONE, MsFlags::MS_BIND, NONE)?;
    }
    Ok(())
}
