//! Distributions' layouts around the real containerd: their paths, their services, and a start
//! script that renders the config as the distribution does. The lab cannot get the distributions'
//! own binaries.

use std::path::Path;

use shimwright_lab::{Node, OTHER_INIT};

use crate::Result;
use crate::node::{CONFIG, OnNode};

const START: &str = "/usr/local/bin/start-node";
const K3S_SOCKET: &str = "/run/k3s/containerd/containerd.sock";

/// The stock config that [`eks`] copies over containerd's config at each boot.
pub(crate) const EKS_STOCK_CONFIG: &str = "/usr/share/eks-config.toml";

/// The lab's config, at version 3.
pub(crate) const VERSION_3: &str = r#"version = 3
[plugins.'io.containerd.cri.v1.images']
pinned_images.sandbox = "10.77.0.1:5000/busybox:1"
registry.config_path = "/etc/containerd/certs.d"
[plugins.'io.containerd.cri.v1.runtime']
restrict_oom_score_adj = true
disable_apparmor = true
[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
"#;

/// What starts a distribution.
#[derive(Clone, Copy)]
pub(crate) enum Init<'a> {
    Systemd(&'a str),
    OpenRc(&'a str),
    None,
}

fn link(node: &Node<'_>, path: &str, target: &str) -> Result {
    std::fs::create_dir_all(node.path(path).parent().unwrap())?;
    Ok(std::os::unix::fs::symlink(target, node.path(path))?)
}

fn copy_containerd(node: &Node<'_>, to: &str) -> Result {
    Ok(node.write_program(to, std::fs::read(node.path("/usr/bin/containerd"))?)?)
}

fn mask(node: &Node<'_>, unit: &str) -> Result {
    Ok(node.write(&format!("/etc/systemd/system/{unit}"), "")?)
}

/// Gives the node this `ID` in its os-release.
pub(crate) fn call_itself(node: &Node<'_>, id: &str) -> Result {
    Ok(node.write("/usr/lib/os-release", format!("NAME=Stand-in\nID={id}\n"))?)
}

/// Runs a script at each boot, before containerd.
pub(crate) fn at_boot(node: &Node<'_>, script: &str) -> Result {
    node.write_program("/usr/local/bin/at-boot", format!("#!/bin/bash -e\n{script}\n"))?;
    let unit = "[Unit]\nBefore=containerd.service kubelet.service\n\
                [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/usr/local/bin/at-boot\n";
    Ok(node.enable("at-boot.service", unit)?)
}

/// Sets up one service that renders the config, and runs containerd and the kubelet as its
/// children.
fn embed(
    node: &Node<'_>,
    init: Init<'_>,
    render: &str,
    containerd: &str,
    kubelet: &str,
    socket: &str,
) -> Result {
    mask(node, "kubelet.service")?;
    let state = Path::new(socket).parent().unwrap().join("state");
    node.write_program(
        START,
        format!(
            "#!/bin/bash
        export PATH=/usr/sbin:/usr/bin; . /etc/default/kubelet
        {render}
        trap 'kill $(jobs -p); wait' EXIT
        {containerd} --address {socket} --state {} --root /var/lib/containerd/embedded &
        until ctr --address {socket} version || ! jobs -r | grep -q .; do sleep 0.1; done
        {kubelet} --kubeconfig /etc/kubernetes/kubelet.conf --config /etc/kubernetes/config.yaml \
          --node-ip $NODE_IP --container-runtime-endpoint unix://{socket} &
        wait -n",
            state.display()
        ),
    )?;
    let stay = "exec env --ignore-signal=CHLD sleep infinity";
    let other_init = |script: &str| {
        node.write_program(
            OTHER_INIT,
            format!("#!/bin/bash\nexport PATH=/usr/sbin:/usr/bin\nhostname -F /etc/hostname\n{script}\n{stay}\n"),
        )
    };
    match init {
        Init::Systemd(unit) => node.enable(unit, &format!("[Service]\nExecStart={START}\nKillMode=process\nDelegate=yes\nRestart=always\nRestartSec=5\n"))?,
        Init::OpenRc(name) => {
            let script = format!("/etc/init.d/{name}");
            node.write_program(&script, format!("#!/sbin/openrc-run\nsupervisor=supervise-daemon\ncommand={START}\nrespawn_delay=5\nrespawn_max=0\n"))?;
            link(node, &format!("/etc/runlevels/default/{name}"), &script)?;
            other_init("mkdir /run/openrc; touch /run/openrc/softlevel; openrc default")?;
        }
        Init::None => other_init(&format!("{START} &"))?,
    }
    Ok(())
}

/// Lays the node out as k3s or RKE2, depending on `program`. `base` is what the distribution's
/// built-in template renders to.
pub(crate) fn k3s(node: &Node<'_>, program: &str, init: Init<'_>, base: &str) -> Result {
    let folder = format!("/var/lib/rancher/{program}/agent/etc/containerd");
    let bin = format!("/var/lib/rancher/{program}/data/0a1b/bin");
    node.write("/usr/share/base.toml", base)?;
    // In k3s, containerd is a link to the k3s binary, and no process is named kubelet.
    let kubelet = if program == "k3s" {
        copy_containerd(node, &format!("{bin}/k3s"))?;
        link(node, &format!("{bin}/containerd"), "k3s")?;
        link(node, &format!("{bin}/k3s-agent"), "/usr/bin/kubelet")?;
        format!("{bin}/k3s-agent")
    } else {
        copy_containerd(node, &format!("{bin}/containerd"))?;
        "kubelet".to_owned()
    };
    let render = format!(
        r#"mkdir -p {folder}; cd {folder}
        {{ cat config-v3.toml.tmpl || cat config.toml.tmpl || cat /usr/share/base.toml; }} |
          sed -e '/{{{{ template "base" . }}}}/{{r /usr/share/base.toml' -e 'd}}' -e 's/{{{{ \(if\|end\) [^}}]*}}}}//' > config.toml
        cd /"#
    );
    embed(
        node,
        init,
        &render,
        &format!("{bin}/containerd -c {folder}/config.toml"),
        &kubelet,
        K3S_SOCKET,
    )
}

/// Lays the node out as k0s with containerd 1.7, which merges drop-ins into a file that the config
/// imports.
pub(crate) fn k0s(node: &Node<'_>, base: &str) -> Result {
    node.write("/usr/share/base.toml", base)?;
    copy_containerd(node, "/var/lib/k0s/bin/containerd")?;
    let render = r#"mkdir -p /etc/k0s/containerd.d /run/k0s
        printf '# k0s_managed=true\nversion = 2\nimports = ["/run/k0s/containerd-cri.toml"]\n' > /etc/k0s/containerd.toml
        { cat /usr/share/base.toml; grep -hv ^version /etc/k0s/containerd.d/*.toml; } > /run/k0s/containerd-cri.toml"#;
    let containerd = "/var/lib/k0s/bin/containerd --config=/etc/k0s/containerd.toml";
    embed(
        node,
        Init::Systemd("k0sworker.service"),
        render,
        containerd,
        "kubelet",
        "/run/k0s/containerd.sock",
    )
}

/// Lays the node out as MicroK8s. In this layout the kubelet's config file names the CRI socket.
pub(crate) fn microk8s(node: &Node<'_>, base: &str) -> Result {
    let data = "/var/snap/microk8s/42";
    let socket = "/var/snap/microk8s/common/run/containerd.sock";
    mask(node, "containerd.service")?;
    copy_containerd(node, "/snap/microk8s/42/bin/containerd")?;
    node.write(
        &format!("{data}/args/containerd-template.toml"),
        base.replace("/opt/cni", "${CNI}"),
    )?;
    node.write_program(START, format!("#!/bin/bash -e
        sed 's@${{CNI}}@/opt/cni@' {data}/args/containerd-template.toml > {data}/args/containerd.toml
        exec /snap/microk8s/42/bin/containerd --config {data}/args/containerd.toml --address {socket}"))?;
    node.set_kubelet("containerRuntimeEndpoint", format!("unix://{socket}").into())?;
    let unit = format!("[Service]\nExecStart={START}\nKillMode=process\nDelegate=yes\n");
    Ok(node.enable("snap.microk8s.daemon-containerd.service", &unit)?)
}

/// Lays the node out as on EKS: the kubelet stops and restarts with containerd, and each boot
/// rewrites containerd's config. Call this before the first boot. The config that the node has now
/// is the one that each boot restores.
pub(crate) fn eks(node: &Node<'_>) -> Result {
    let requires = "[Unit]\nRequires=containerd.service\n";
    node.write("/etc/systemd/system/kubelet.service.d/eks.conf", requires)?;
    node.write(EKS_STOCK_CONFIG, node.read(CONFIG)?)?;
    let unit = format!(
        "[Unit]\nBefore=containerd.service\n\
         [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=cp {EKS_STOCK_CONFIG} {CONFIG}\n"
    );
    Ok(node.enable("nodeadm-config.service", &unit)?)
}

pub(crate) fn flatcar(node: &Node<'_>) -> Result {
    call_itself(node, "flatcar")?;
    node.write("/usr/share/containerd/config.toml", node.read(CONFIG)?)?;
    std::fs::remove_file(node.path(CONFIG))?;
    let unit = node.read("/etc/systemd/system/containerd.service")?;
    let command = "/usr/bin/containerd --config /usr/share/containerd/config.toml";
    node.write(
        "/etc/systemd/system/containerd.service",
        unit.replace("/usr/bin/containerd", command),
    )?;
    at_boot(node, "mount --bind -o ro /usr/share /usr/share")
}

/// Lays the node out as a distribution that Shimwright does not know, whose own service starts
/// containerd.
pub(crate) fn unknown(node: &Node<'_>) -> Result {
    mask(node, "containerd.service")?;
    embed(
        node,
        Init::Systemd("appliance.service"),
        "",
        "containerd",
        "kubelet",
        "/run/appliance/cri.sock",
    )
}
