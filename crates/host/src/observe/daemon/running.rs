//! What a running daemon shows of itself.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_node_plan::distribution;

use super::engine::{Found, Located};
use crate::interface::cause::in_context;
use crate::interface::error::{Error, unsupported};
use crate::node::context::Node;
use crate::sys::process::Process;
use crate::sys::socket::Socket;

/// containerd's config, inside the data folder of k3s or RKE2, wherever that is.
const K3S_CONFIG: &str = "agent/etc/containerd/config.toml";
const CONFIG_FLAG: [&str; 2] = ["config", "c"];

/// The binary, the config and the process behind a socket.
pub(super) async fn running_daemon(node: &Node, socket: &Socket) -> Result<Located, Error> {
    let path = &socket.0;
    let pid = socket.pid(&node.root).await.map_err(|cause| socket.error(cause))?;
    if pid == 0 {
        return unsupported(format!(
            "the process behind {path} cannot be seen; run the installer in the node's PID namespace"
        ));
    }
    let unreadable =
        |cause| socket.error(in_context(format!("cannot inspect process {pid}"), cause));
    let process = Process::open(pid).map_err(unreadable)?;
    if !process.runs_in(&node.root).map_err(unreadable)? {
        let here = node.root.mount_point().display();
        return unsupported(format!(
            "the process behind {path} does not run in {here}; check the host root"
        ));
    }
    let mut binary = process.executable().map_err(unreadable)?;
    // With no flag, a containerd that stands alone reads its usual file.
    let stands_alone =
        binary.file_name() == Some("containerd") && k3s_config(node, &binary).is_none();
    let mut seen = process.path_flag(&CONFIG_FLAG);
    if seen.is_none() && stands_alone {
        seen = Some(distribution::CONTAINERD.config.into());
    }
    let stated = stated_config(node, seen)?;
    let found = match binary.file_name().unwrap_or_default() {
        "crio" => Found::Crio {
            config: stated.unwrap_or(distribution::CRIO.config.into()),
            drop_ins: process
                .path_flag(&["config-dir", "d"])
                .unwrap_or(distribution::CRIO_DROP_INS.into()),
        },
        // k3s is one binary, which acts as containerd when it is called by that name.
        "k3s" => {
            binary.set_file_name("containerd");
            let usual = Utf8PathBuf::from(distribution::K3S.config);
            Found::Containerd { config: stated.or(k3s_config(node, &binary)).unwrap_or(usual) }
        }
        name if name.starts_with("containerd") => Found::Containerd {
            config: stated
                .or(k3s_config(node, &binary))
                .unwrap_or(distribution::CONTAINERD.config.into()),
        },
        _ => {
            return unsupported(format!(
                "{path} is served by {binary}, and only containerd and CRI-O can be given runtimes"
            ));
        }
    };
    Ok(Located { binary, found, process: Some(process) })
}

/// The config that the daemon shows, or else the one in the settings. A setting fills in what the
/// daemon does not show, and may not contradict it.
fn stated_config(node: &Node, seen: Option<Utf8PathBuf>) -> Result<Option<Utf8PathBuf>, Error> {
    let real = |path: &Utf8Path| node.root.real(path).ok();
    match (&node.settings.runtime_config, seen) {
        (Some(set), Some(seen)) if real(set) != real(&seen) => unsupported(format!(
            "the runtime's config is set to {set}, but the daemon reads {seen}; mend or drop the setting"
        )),
        (set, seen) => Ok(seen.or(set.clone())),
    }
}

/// The config of a containerd that k3s or RKE2 runs, found from its binary. k3s may blank its
/// containerd's command line, but runs it from `<data>/data/<hash>/bin`.
fn k3s_config(node: &Node, binary: &Utf8Path) -> Option<Utf8PathBuf> {
    let data = binary.ancestors().nth(3).filter(|folder| folder.ends_with("data"))?.parent()?;
    Some(data.join(K3S_CONFIG)).filter(|config| node.root.exists(config))
}
