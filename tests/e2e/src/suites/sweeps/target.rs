//! The two kinds of machine that a sweep runs on, and what it compares there.

use std::collections::BTreeSet;

use shimwright_lab::{Boot, Node, eventually};

use super::trace::JOURNAL;
use crate::node::OnNode;
use crate::{Result, expect};

/// A line for each fact about a machine's files, its kernel and what runs on it.
pub(super) type State = BTreeSet<String>;

/// The start of each fact that the running containerd has logged about its config.
pub(super) const LOADED: &str = "containerd has loaded: ";
/// How containerd's messages about CRI's settings and its snapshotter start, on 1.7 and on 2.1.
const ABOUT_CONFIG: [&str; 3] =
    ["Start cri plugin", "starting cri plugin", "Get image filesystem path"];

/// A script that prints the state of the sysctl, the services and the downloads that the sweeps'
/// manifests have. The kernel keeps only the first 15 letters of a process's name.
const IN_FORCE: &str = "
    echo ports: $(cat /proc/sys/net/ipv4/ip_local_port_range)
    echo services: $(pgrep --count --full --exact '/bin/sleep 86400')
    echo snapshotters: $(pgrep --count --exact soci-snapshotte)
    echo downloads: $(ls /var/cache/shimwright 2> /dev/null)";

/// A script that prints the sweep's modules, and Shimwright's files with their checksums. The count
/// of interrupted loads is left out, since it is there to outlast a crash. Large files get no
/// checksum, since the guard's program would take seconds to read.
const MODULES_AND_FILES: &str = r"
    grep -oE '^(algif_aead|vhost_net)\b' /proc/modules | sort
    find /etc /opt /var/lib/shimwright -path '*shimwright*' ! -type d ! -name loads.json \
        \( -type f -size -1000k -exec cksum {} + -o -print \) 2> /dev/null | sort";

pub(super) trait Target {
    /// Runs a shell script, and returns what it printed.
    fn shell(&self, script: &str) -> Result<String>;

    /// The state once no journal is left, and no installer or guard runs.
    fn settled_state(&self) -> Result<State>;
}

impl Target for Node<'_> {
    fn shell(&self, script: &str) -> Result<String> {
        self.sh(script)
    }

    fn settled_state(&self) -> Result<State> {
        self.wait_until_settled()?;
        let mut state = State::from_iter(self.files()?);
        state.extend(self.sh(IN_FORCE)?.lines().map(str::to_owned));
        state.extend(loaded_config(self)?);
        Ok(state)
    }
}

fn loaded_config(node: &Node<'_>) -> Result<Vec<String>> {
    let of_daemon = format!("_PID={}", node.containerd_pid()?.trim());
    let log = eventually("containerd's log", || -> Result<String> {
        let log = node.run(&["journalctl", "--boot", "--output=cat", &of_daemon])?;
        expect(log.contains("containerd successfully booted"), &log).map(|()| log)
    })?;
    let messages = log.lines().filter_map(|line| Some(line.split_once("msg=\"")?.1));
    let facts: Vec<String> = messages
        .filter(|message| ABOUT_CONFIG.iter().any(|start| message.starts_with(start)))
        .map(|message| format!("{LOADED}{message}"))
        .collect();
    expect(facts.len() >= 2, format!("containerd has not logged its config: {log}"))?;
    Ok(facts)
}

impl Target for Boot {
    fn shell(&self, script: &str) -> Result<String> {
        Ok(self.sh(script)?)
    }

    fn settled_state(&self) -> Result<State> {
        let is_busy = format!("[ -e {JOURNAL} ] || pgrep -x -r RSDT shimwright-inst > /dev/null");
        let printed =
            self.sh(&format!("while {is_busy}; do sleep 0.5; done{MODULES_AND_FILES}"))?;
        Ok(printed.lines().map(str::to_owned).collect())
    }
}
