//! A node that enforces Debian's SELinux policy.

use std::collections::BTreeSet;

use serde_json::json;
use shimwright_lab::Containerd::V2_1;
use shimwright_lab::{Node, NodeSpec, eventually};

use crate::harness::tests;
use crate::node::OnNode;
use crate::pod::Pod;
use crate::runtime::Runtime;
use crate::scene::Scene;
use crate::{Result, expect};

tests![; Slow: runtimes_run_confined_pods_with_no_denial_through_a_reboot_and_a_relabel];

/// A host file whose folder is missing, and has a label of its own in the policy.
const HOST_FILE: &str = "/etc/udev/rules.d/90-lab.rules";
const RESOURCE: &str = "example.com/settings";
/// The domains of the installer, of the guard and the services, and of ordinary pods.
const OUR_DOMAINS: [&str; 3] = ["spc_t", "initrc_t", "container_t"];
/// The types that a runtime's files have, or would inherit.
const OUR_FILE_TYPES: [&str; 4] = ["usr_t", "lib_t", "bin_t", "dockerd_exec_t"];
/// The permissive domain of the test's own commands.
const LABS_DOMAIN: &str = "lab_commands_t";

fn runtimes_run_confined_pods_with_no_denial_through_a_reboot_and_a_relabel(
    scene: &Scene<'_>,
) -> Result {
    let node = &scene.create_node_as(NodeSpec::with_selinux(&scene.name("vm"), V2_1))?;
    from_boot_to_removal(scene, node).map_err(|error| {
        let denials = match denials_on(node) {
            Ok(denials) => Vec::from_iter(denials).join("\n"),
            Err(cause) => cause.to_string(),
        };
        format!("{error}\nAll denials of this boot:\n{denials}").into()
    })
}

fn from_boot_to_removal(scene: &Scene<'_>, node: &Node<'_>) -> Result {
    scene.boot(std::slice::from_ref(node))?;
    expect(node.run(&["getenforce"])? == "Enforcing\n", "the node does not enforce its policy")?;
    let daemon = domain_of(node, "containerd")?;
    expect(daemon == "dockerd_t", format!("containerd runs as {daemon}"))?;
    let plain = scene.pod(node, None)?;
    expect_confined(&plain)?;
    node.run(&["mkdir", "/var/snap"])?;
    let before = node.files()?;
    let mislabelled_before = mislabelled(node)?;

    let runtimes = [scene.crun()?, scene.shim(V2_1)?, with_every_kind_of_file(scene)?];
    let launched = &runtimes[2];
    runtimes.iter().try_for_each(Runtime::apply)?;
    let mut pods = Vec::new();
    for runtime in &runtimes {
        runtime.wait_until_ready_on(node)?;
        pods.push(scene.pod(node, Some(&runtime.name))?);
    }
    pods.iter().try_for_each(expect_confined)?;
    plain.assert_undisturbed()?;
    let new = &mislabelled(node)? - &mislabelled_before;
    expect(new.is_empty(), format!("the policy has other labels for these: {new:#?}"))?;
    expect_no_denial(node)?;

    plain.delete()?;
    relabel_and_reboot(node)?;
    for (runtime, pod) in runtimes.iter().zip(&mut pods) {
        pod.wait_until_it_runs_again()?;
        expect_confined(pod)?;
        runtime.wait_until_ready_on(node)?;
    }
    let service = domain_of(node, &format!("shimwright-service-{}.worker", launched.name))?;
    expect(service == "initrc_t", format!("the service runs as {service}"))?;

    // The policy would leave no program of ours with a label that containerd may run.
    let labelled = installed_labels(node)?;
    let relabelled = node.run(&["restorecon", "-RFv", "/opt/shimwright"])?;
    expect(relabelled.contains("/program"), format!("no program lost its label: {relabelled}"))?;
    eventually("the labels to come back", || -> Result {
        let lost = &labelled - &installed_labels(node)?;
        expect(lost.is_empty(), format!("{lost:#?}"))
    })?;
    pods.iter().try_for_each(Pod::assert_undisturbed)?;
    let given = scene.pod_with(node, "given", Some(&launched.name), json!({RESOURCE: 1}))?;
    expect_confined(&given)?;
    expect(given.sh("cat /given/settings")? == "on\n", "the pod cannot read its mount")?;

    pods.into_iter().chain([given]).try_for_each(Pod::delete)?;
    runtimes.iter().try_for_each(Runtime::start_deleting)?;
    runtimes.iter().try_for_each(Runtime::wait_until_gone)?;
    eventually("the node to be as it was", || node.assert_is_clean(&before))?;
    expect_no_denial(node)
}

/// Reboots the node after a relabel, which the boot must repair before the installer's pod starts.
fn relabel_and_reboot(node: &Node<'_>) -> Result {
    const ENABLED: &str = "/etc/systemd/system/multi-user.target.wants/kubelet.service";
    let labelled = installed_labels(node)?;
    node.sh(&format!("systemctl stop kubelet; rm {ENABLED}; pkill -STOP -x shimwright-inst"))?;
    node.run(&["restorecon", "-RF", "/opt/shimwright"])?;
    expect(installed_labels(node)? != labelled, "the relabel has changed nothing")?;
    node.power_off()?;
    node.power_on()?;
    node.run(&["systemctl", "start", "containerd"])?;
    let lost = &labelled - &installed_labels(node)?;
    expect(lost.is_empty(), format!("the boot has not put these labels back: {lost:#?}"))?;
    node.sh(&format!("ln -s ../kubelet.service {ENABLED}; restorecon {ENABLED}"))?;
    node.run(&["systemctl", "start", "kubelet"])?;
    Ok(node.wait_until_ready()?)
}

/// A runtime with a launcher, a config file, a service, a host file and a device plugin. Its OCI
/// runtime fails unless it can read the config file.
fn with_every_kind_of_file<'a>(scene: &'a Scene<'_>) -> Result<Runtime<'a>> {
    let mut runtime = scene.wrapper("launched", r#"read -r setting < "$SETTINGS" || exit 1"#)?;
    runtime.spec["classes"][0]["env"] = json!({"SETTINGS": "$(root)/share/settings"});
    runtime.spec["files"] = json!([
        {"path": "share/settings", "content": "on\n"},
        {"path": "worker", "content": "#!/bin/sh\nexec sleep infinity\n", "executable": true},
    ]);
    runtime.spec["services"] = json!([{"name": "worker", "command": ["worker"]}]);
    runtime.spec["hostFiles"] = json!([{"path": HOST_FILE, "content": "# No rule.\n"}]);
    let mounts = json!([{"path": "share/settings", "containerPath": "/given"}]);
    runtime.spec["devicePlugin"] = json!({"resource": RESOURCE, "count": 1, "mounts": mounts});
    Ok(runtime)
}

/// Checks that a pod's first process has the type of containers, and categories of its own.
fn expect_confined(pod: &Pod<'_>) -> Result {
    let context = pod.sh("cat /proc/1/attr/current")?;
    let is_confined = context.starts_with("system_u:system_r:container_t:s0:c");
    expect(is_confined, format!("{} runs as {context}", pod.name))
}

/// The type of a service's main process.
fn domain_of(node: &Node<'_>, service: &str) -> Result<String> {
    let pid = format!("$(systemctl show --property=MainPID --value {service}.service)");
    let context = node.sh(&format!("cat /proc/{pid}/attr/current"))?;
    Ok(context.split(':').nth(2).unwrap_or_default().to_owned())
}

/// The files outside the install root that a relabel would change.
fn mislabelled(node: &Node<'_>) -> Result<BTreeSet<String>> {
    let folders = "/etc /usr/local /var/lib/shimwright /var/cache/shimwright";
    let printed = node.sh(&format!("restorecon -Rnvi {folders}"))?;
    Ok(printed.lines().map(str::to_owned).collect())
}

/// The path and the label of each file in the install root, except for Shimwright's own records.
fn installed_labels(node: &Node<'_>) -> Result<BTreeSet<String>> {
    let printed = node.sh(r"find /opt/shimwright ! -name '.*.json*' -printf '%p %Z\n'")?;
    Ok(printed.lines().map(str::to_owned).collect())
}

/// Each denial of this boot, without its time.
fn denials_on(node: &Node<'_>) -> Result<BTreeSet<String>> {
    let log = node.run(&["dmesg"])?;
    let denials = log.lines().filter_map(|line| line.split_once("avc:  denied"));
    Ok(denials.map(|(_, denial)| denial.trim().to_owned()).collect())
}

fn expect_no_denial(node: &Node<'_>) -> Result {
    let mut denials = denials_on(node)?;
    // The policy gives the server of the test's commands no port, so each boot logs that.
    let is_logged = denials.iter().any(|denial| type_in(denial, "scontext=") == LABS_DOMAIN);
    expect(is_logged, "the kernel's log has lost its denials")?;
    denials.retain(|denial| concerns_us(denial));
    expect(denials.is_empty(), format!("SELinux has denied: {denials:#?}"))
}

/// Whether a denial is about a process or a file of ours. A denial seldom has a whole path, so this
/// goes by types too.
fn concerns_us(denial: &str) -> bool {
    let subject = type_in(denial, "scontext=");
    let object = type_in(denial, "tcontext=");
    if subject == LABS_DOMAIN {
        return false;
    }
    denial.contains("shimwright")
        || OUR_DOMAINS.contains(&subject)
        || subject == "dockerd_t" && OUR_FILE_TYPES.contains(&object)
}

/// The type in the context that follows `field`.
fn type_in<'a>(denial: &'a str, field: &str) -> &'a str {
    let context = denial.split_whitespace().find_map(|word| word.strip_prefix(field));
    context.and_then(|context| context.split(':').nth(2)).unwrap_or_default()
}
