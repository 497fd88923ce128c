//! What a spec adds beside its handlers: files, links, hooks and the daemon's log level.

use serde_json::json;
use shimwright_lab::Containerd::{V1_6, V1_7};

use crate::Result;
use crate::harness::tests;
use crate::node::OnNode;
use crate::runtime::wrapper;
use crate::scene::Scene;

tests![
    files_links_hooks_and_the_log_level_come_and_go,
    what_a_node_lacks_leaves_out_a_class_or_the_runtime
];

fn files_links_hooks_and_the_log_level_come_and_go(scene: &Scene<'_>) -> Result {
    let node = scene.bare_node(V1_7)?;
    node.sh("chmod 600 /etc/hostname")?;
    let before = node.files()?;
    let mut runtime = scene.wrapper("files", "")?;
    let hook = |script: &str| json!({"command": ["/bin/sh", "-c", script, "a 'b' $$(root)"], "env": {"AT": "$(root)"}});
    runtime.spec["artifacts"] = json!([]);
    runtime.spec["debug"] = json!(true);
    runtime.spec["runtimeLogLevel"] = json!("debug");
    runtime.spec["links"] = json!([{"path": "/usr/local/made/for/it", "target": "etc"}]);
    runtime.spec["files"] = json!([
        {"path": "program", "content": wrapper(""), "executable": true},
        {"path": "etc/settings", "content": "$(debug) $(systemdCgroup) $$(debug)"},
        {"path": "etc/name", "copyFrom": "/etc/hostname"},
    ]);
    runtime.spec["hooks"] = json!({"preInstall": hook("echo no luck >&2; exit 3")});
    let refusal = node.refusal_of(&runtime)?;
    assert!(refusal.contains("preInstall") && refusal.contains("no luck"), "{refusal}");
    node.assert_is_clean(&before)?;

    let noting =
        |word: &str| hook(&format!(r#"echo {word} "$0" $(cat "$AT/etc/settings") >> /root/hooks"#));
    runtime.spec["hooks"] = json!({"preInstall": noting("in"), "postUninstall": noting("out")});
    node.write("/usr/local/made/for/it", "someone else's")?;
    let refusal = node.refusal_of(&runtime)?;
    assert!(refusal.contains("/usr/local/made/for/it"), "{refusal}");
    node.sh("rm -r /usr/local/made")?;

    runtime.spec["links"][0]["path"] = json!("/opt/shimwright/other/link");
    let refusal = node.refusal_of(&runtime)?;
    assert!(refusal.contains("is inside /opt/shimwright"), "{refusal}");
    runtime.spec["links"][0]["path"] = json!("/usr/local/made/for/it");

    node.sh(&format!("umask 077; shimwright-installer apply -f {}", node.save(&runtime)?))?;
    assert_eq!(
        node.sh("stat -Lc %a /opt/shimwright /usr/local/made/for/it/{,name}")?,
        "755\n755\n600\n"
    );
    node.installer_json(&["apply", "-f", &node.save(&runtime)?])?;
    assert_eq!(
        node.sh("cat /usr/local/made/for/it/{settings,name}")?,
        format!("true false $(debug){}", node.name())
    );
    shimwright_lab::eventually("debug lines", || {
        node.sh("journalctl -u containerd | grep level=debug")
    })?;
    node.installer_json(&["remove", "--all"])?;
    let noted = ["in", "out"].map(|word| format!("{word} a 'b' $(root) true false $(debug)\n"));
    assert_eq!(node.read("/root/hooks")?, noted.concat());
    node.assert_is_clean(&before)
}

fn what_a_node_lacks_leaves_out_a_class_or_the_runtime(scene: &Scene<'_>) -> Result {
    let node = scene.node(V1_6)?;
    let before = node.files()?;
    let mut runtime = scene.wrapper("picky", "")?;
    for (requires, words) in [
        (json!({"containerd": ">=1.7"}), "is not >=1.7"),
        (json!({"kernel": "^2\\."}), "does not match"),
    ] {
        runtime.spec["requires"] = requires;
        let refusal = node.refusal_of(&runtime)?;
        assert!(refusal.contains(words), "{refusal}");
    }
    node.assert_is_clean(&before)?;

    let picky = scene.name("device");
    let class = json!({"name": picky, "ociRuntime": {"path": "program"}, "requires": {"devices": ["/dev/thing"]}});
    runtime.spec["requires"] = json!({"containerd": "<2"});
    runtime.spec["classes"].as_array_mut().unwrap().push(class);
    runtime.install()?;
    crate::runtime::assert_mentions(&runtime.report(&node)?["message"], "has no /dev/thing");
    assert_eq!(runtime.report(&node)?["proven"]["handlers"], json!([runtime.name]));
    // The device appears and containerd restarts, as after a reboot that brings the device.
    node.sh("touch /dev/thing; systemctl restart containerd")?;
    scene.pod(&node, Some(&picky)).map(drop)
}
