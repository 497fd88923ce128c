//! The network as the daemon has it: the node's interfaces and names, and its own proxy.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use shimwright_artifact::{EnterNamespaces, NodeNetwork};

use super::certificates;
use crate::process::Process;
use crate::root::Root;
use crate::socket::Socket;

/// What the C library's resolver reads.
const NAME_FILES: [&str; 2] = ["/etc/hosts", "/etc/resolv.conf"];

pub(super) async fn of_daemon(root: &Root, socket: &Socket) -> NodeNetwork {
    let daemon = socket.pid(root).await.and_then(Process::open);
    let mut node = NodeNetwork::default();
    node.environment = daemon.map(Process::environment).unwrap_or_default();
    let variable =
        |name: &str| node.environment.get(name).map(String::as_str).filter(|text| !text.is_empty());
    node.certificates =
        certificates::trust_store(root, variable("SSL_CERT_FILE"), variable("SSL_CERT_DIR"));
    node.enter = way_in(root);
    node
}

/// `None` if this process is on the node's network already, or cannot see the node's processes.
fn way_in(root: &Root) -> Option<EnterNamespaces> {
    let first = Process::open(1).ok().filter(|first| first.runs_in(root).unwrap_or(false))?;
    let network = first.path("ns/net");
    if fs::read_link(&network).ok()? == fs::read_link("/proc/self/ns/net").ok()? {
        return None;
    }
    let of_node = |path: &'static str| {
        Some((root.local(path.into()).ok().filter(|local| local.is_file())?, path))
    };
    let files = Vec::from_iter(NAME_FILES.into_iter().filter_map(of_node));
    Some(Arc::new(move || {
        setns(File::open(&network)?, CloneFlags::CLONE_NEWNET)?;
        put_in_place(&files)
    }))
}

/// For this thread alone. In the node's own mounts, the C library would load the node's NSS
/// modules into this static program.
fn put_in_place(files: &[(PathBuf, &str)]) -> io::Result<()> {
    const NONE: Option<&str> = None;
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;
    for (of_node, ours) in files {
        mount(Some(of_node), *ours, NONE, MsFlags::MS_BIND, NONE)?;
    }
    Ok(())
}
