//! The kubelet's root, where no kubelet runs.

use shimwright_node_plan::files::MemoryFiles;
use shimwright_node_plan::kubelet_root;

const UNIT: &str = "/usr/lib/systemd/system/kubelet.service";
const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/10-kubeadm.conf";
const K0S_UNIT: &str = "/etc/systemd/system/k0sworker.service";

fn root_of(texts: &[(&str, &str)]) -> String {
    let mut files = MemoryFiles::default();
    for &(path, text) in texts {
        files.texts.insert(path.into(), text.to_owned());
    }
    match kubelet_root::in_files(&files, None) {
        Ok(root) => root.into_string(),
        Err(refusal) => refusal.to_string(),
    }
}

#[test]
fn a_flag_is_found_as_systemd_would_pass_it() {
    assert_eq!(root_of(&[]), "/var/lib/kubelet");
    let unit = (UNIT, "ExecStart=/bin/kubelet \\\r\n  --root-dir /a/\r\n# --root-dir=/b\r\n");
    assert_eq!(root_of(&[unit]), "/a");
    let kubeadm =
        (DROP_IN, "EnvironmentFile=-/etc/flags\nExecStart=\nExecStart=/bin/kubelet $ARGS");
    assert_eq!(root_of(&[unit, kubeadm]), "/var/lib/kubelet");
    let flags = ("/etc/flags", "\u{feff}ARGS=\"--v=2 --root-dir=/c\"\n");
    assert_eq!(root_of(&[unit, kubeadm, flags]), "/c");
}

#[test]
fn a_variable_is_followed_or_named() {
    let unit = (UNIT, "ExecStart=/bin/kubelet --root-dir=${DATA}/kubelet");
    assert_eq!(root_of(&[unit, (DROP_IN, "Environment=\"DATA=/a\"")]), "/a/kubelet");
    assert!(root_of(&[unit]).contains("give the kubelet's root as ${DATA}/kubelet"));
}

#[test]
fn each_distribution_has_its_own_root_and_its_own_flag() {
    let k0s = |flags: &str| {
        let unit = format!("ExecStart=/usr/local/bin/k0s worker {flags}");
        root_of(&[(K0S_UNIT, unit.as_str())])
    };
    assert_eq!(k0s(""), "/var/lib/k0s/kubelet");
    assert_eq!(k0s("--data-dir=/a"), "/a/kubelet");
    assert_eq!(k0s("--data-dir=/a --kubelet-root-dir=/b"), "/b");
    assert_eq!(k0s(r"--kubelet-extra-args=--root-dir=/c\x20--v=2"), "/c");

    let microk8s = [
        ("/var/snap/microk8s/current/args/containerd.toml", ""),
        ("/var/snap/microk8s/current/args/kubelet", "--root-dir=${SNAP_COMMON}/var/lib/kubelet\n"),
    ];
    assert_eq!(root_of(&microk8s), "/var/snap/microk8s/common/var/lib/kubelet");

    let k3s = [
        ("/etc/systemd/system/k3s.service", "ExecStart=/usr/local/bin/k3s server --data-dir /a"),
        ("/etc/rancher/k3s/config.yaml", "kubelet-arg:\n  - \"root-dir=/b\" # a larger disk\n"),
    ];
    assert_eq!(root_of(&k3s[..1]), "/var/lib/kubelet");
    assert_eq!(root_of(&k3s), "/b");
}
