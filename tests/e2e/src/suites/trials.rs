//! Containers to the side: the proof with no cluster, and the trial of a binary before its switch.

use shimwright_lab::Containerd::{V1_6, V2_1};
use shimwright_lab::{Node, eventually};

use super::crashes::start_apply;
use crate::harness::tests;
use crate::node::OnNode;
use crate::runtime::wrapper;
use crate::scene::Scene;
use crate::{Result, expect};

tests![a_proof_with_no_cluster_has_no_network_and_leaves_nothing];

/// Holds the proof's exec, with its container running, for as long as /root/hold is there.
const HOLDS_EXEC: &str = r#"case "$*" in *" exec "*shimwright-proof-*)
    while [ -e /root/hold ]; do touch /root/waiting; sleep 0.1; done; esac"#;
const FAILS_EXEC: &str =
    r#"case "$*" in *" exec "*) echo "libexec.so is missing" >&2; exit 127; esac"#;

/// No process, mount, cgroup or record of a container to the side is on the node.
fn ensure_no_trial_is_left(node: &Node<'_>) -> Result {
    let left = node.sh("pgrep -af 'shimwright-[pt][a-z]*-|installer [p]robe' || true
         grep shimwright-trials /proc/mounts || true
         find /sys/fs/cgroup /run -maxdepth 5 -name '*shimwright-[pt]r[oi]*' 2> /dev/null || true
         ctr namespaces list --quiet | grep shimwright || true")?;
    expect(left.is_empty(), left)
}

fn a_proof_with_no_cluster_has_no_network_and_leaves_nothing(scene: &Scene<'_>) -> Result {
    for version in [V1_6, V2_1] {
        let node = scene.bare_node(version)?;
        node.sh("mount -o remount,noexec /run")?;
        let (before, mut runtime) = (node.files()?, scene.wrapper("held", HOLDS_EXEC)?);
        let manifest = node.save(&runtime)?;
        node.write("/root/hold", "")?;
        let mut installer = start_apply(&node, &manifest)?;
        node.wait_for_file("/root/waiting")?;
        let interfaces =
            node.sh("cat /proc/$(pgrep -f '^/shimwright-installer probe wait')/net/dev")?;
        assert!(interfaces.contains("lo:") && !interfaces.contains("eth0"), "{interfaces}");
        assert!(node.sh("cat /proc/net/dev")?.contains("eth0"));

        node.sh("kill -KILL $(cat /run/installer.pid)")?;
        installer.wait()?;
        node.wait_until_settled()?;
        eventually("the guard to clear the trial away", || ensure_no_trial_is_left(&node))?;
        node.assert_files_are(&before)?;

        node.sh("rm /root/hold")?;
        for manifest in [&manifest, &node.save(&scene.shim(version)?)?] {
            node.installer_json(&["apply", "-f", manifest])?;
        }
        runtime.set_program(wrapper(FAILS_EXEC).as_bytes())?;
        let refusal = node.refusal_of(&runtime)?;
        assert!(refusal.contains("exit status: 127: libexec.so is missing"), "{refusal}");
        ensure_no_trial_is_left(&node)?;
    }
    Ok(())
}
