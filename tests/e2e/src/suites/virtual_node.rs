//! A node under QEMU, for what only a kernel of its own shows.

use shimwright_lab::Containerd::V2_1;
use shimwright_lab::{Kernel, NodeSpec};

use crate::Result;
use crate::harness::tests;
use crate::node::OnNode;
use crate::scene::Scene;

tests![; Slow: a_pod_keeps_to_its_limit_on_cgroup_v2_and_outlives_a_restart_and_a_reboot];

fn a_pod_keeps_to_its_limit_on_cgroup_v2_and_outlives_a_restart_and_a_reboot(
    scene: &Scene<'_>,
) -> Result {
    let node = &scene.create_node_as(NodeSpec::under_qemu(&scene.name("vm"), V2_1))?;
    scene.boot(std::slice::from_ref(node))?;
    let kernel = &scene.node_object(node)?["status"]["nodeInfo"]["kernelVersion"];
    assert_eq!(*kernel, scene.lab.release_of(Kernel::Bookworm)?);
    assert_eq!(node.sh("stat --file-system --format=%T /sys/fs/cgroup")?, "cgroup2fs\n");

    let crun = scene.crun()?;
    crun.install()?;
    let mut pod = scene.pod(node, Some(&crun.name))?;
    assert!(pod.is_run_by(&format!("/opt/shimwright/{}/current/program", crun.name))?);
    pod.assert_confined()?;
    // A container is a systemd unit only with the systemd cgroup driver, so this shows that crun
    // has that driver.
    node.sh("systemctl list-units --state=running 'cri-containerd-*.scope' | grep libcrun")?;

    node.sh("systemctl restart containerd")?;
    pod.assert_undisturbed()?;

    // This node starts so slowly that the operator sees its new boot before the kubelet admits pods.
    node.write("/root/first-boot", node.boot_id()?)?;
    scene.reboot(node)?;
    assert_ne!(node.boot_id()?, node.read("/root/first-boot")?);
    pod.wait_until_it_runs_again()?;
    pod.assert_confined()?;
    crun.wait_until_ready_on(node)
}
