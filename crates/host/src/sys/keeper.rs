//! The processes that keep containers alive for a daemon: shims, and CRI-O's conmon.

use camino::Utf8PathBuf;
use shimwright_cri::Sandbox;
use shimwright_node_plan::arguments::Arguments;

use super::process::Process;

/// The keepers' process names, which the kernel cuts to 15 bytes.
const NAMES: [&str; 3] = ["conmon", "conmonrs", "containerd-shim"];

pub(crate) struct Keeper {
    pub(crate) process: Process,
    arguments: Arguments,
}

impl Keeper {
    pub(crate) fn all() -> Vec<Self> {
        let found = Process::all().filter(|process| NAMES.contains(&process.name().as_str()));
        found.map(|process| Self { process, arguments: process.arguments() }).collect()
    }

    /// Whether a container of this pod depends on this process.
    pub(crate) fn keeps(&self, sandbox: &Sandbox) -> bool {
        self.keeps_pod(sandbox.id.as_str(), &sandbox.uid)
    }

    /// Like [`Self::keeps`], for a pod that is known by its sandbox's id and its uid.
    pub(crate) fn keeps_pod(&self, sandbox: &str, uid: &str) -> bool {
        keeps(&self.arguments, sandbox, uid)
    }

    /// The OCI runtime that a conmon calls, or the shim itself, by the path that it was given.
    pub(crate) fn runtime(&self) -> Option<Utf8PathBuf> {
        let command_line = self.process.command_line();
        let own_path = Some(command_line.first().map_or("", String::as_str));
        self.arguments.value(&["r", "runtime"]).or(own_path).map(Utf8PathBuf::from)
    }
}

/// Whether a keeper's `arguments` name the pod. A shim and conmon-rs are given the sandbox's id,
/// and conmon a name with the pod's uid in it. CRI-O also starts a conmon for each exec probe,
/// which keeps nothing alive.
fn keeps(arguments: &Arguments, sandbox: &str, uid: &str) -> bool {
    let is_for_exec = arguments.0.iter().any(|word| word == "-e" || word == "--exec");
    let names_pod = |word: &String| word.contains(sandbox) || !uid.is_empty() && word.contains(uid);
    !is_for_exec && arguments.0.iter().any(names_pod)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_shim_or_conmon_of_a_live_pod_keeps_it() {
        let keeps_ours = |line: &str| {
            keeps(&Arguments(line.split(' ').map(str::to_owned).collect()), "5a4d", "uid-1")
        };
        assert!(keeps_ours("-namespace default -id 5a4d"));
        assert!(keeps_ours("-c 77 -n k8s_main_web_default_uid-1_0 -r /usr/bin/crun"));
        assert!(!keeps_ours("-namespace default -id ended"));
        assert!(!keeps_ours("-c 77 -n k8s_main_web_default_uid-1_0 -r /usr/bin/crun -e"));
    }
}
