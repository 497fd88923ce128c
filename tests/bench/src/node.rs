//! One real node: from `kubectl apply` to Ready, and its installer at rest.

use std::time::{Duration, Instant};

use kube::Client;
use serde_json::{Value, json};
use shimwright_lab::{BUSYBOX_IMAGE, Containerd, Driver, Lab, Lifetime, Node, NodeSpec, Run};

use crate::{Product, Result, against, cluster, mebibytes, median, report};

const ROUNDS: usize = 7;
const MAIN_PID: [&str; 4] = ["systemctl", "show", "--property=MainPID", "containerd"];
const REST: Duration = Duration::from_secs(30);

pub(crate) async fn run(product: &Product) -> Result {
    let lab = Lab::up("bench", Lifetime::Attached)?;
    let node =
        lab.add_nodes(vec![NodeSpec::new("node", Containerd::V2_1, Driver::Cgroupfs)])?.remove(0);
    lab.install_chart(&product.chart(), &product.image)?;
    let (client, mut crun) = (cluster::connect(&lab).await?, lab.crun_runtime()?);
    // It keeps the installer on the node.
    let mut anchor = crun.clone();
    (anchor["metadata"]["name"], anchor["spec"]) =
        (json!("runc"), json!({"classes": [{"name": "runc", "existing": {}}]}));
    apply(&lab, &client, &anchor, 0).await?;
    let newer = lab.serve("newer", &[lab.crun()?, vec![0]].concat())?;

    let (mut restarts, mut pods) = (Vec::new(), Vec::new());
    let (mut installs, mut upgrades, first) = (Vec::new(), Vec::new(), crun.clone());
    (crun["spec"]["artifacts"][0]["url"], crun["spec"]["artifacts"][0]["digest"]) =
        (json!(newer.url), json!(newer.digest));
    for _ in 0..ROUNDS {
        restarts.push(restart(&node)?);
        pods.push(start_pod(&lab, &client).await?);
        installs.push(apply(&lab, &client, &first, 0).await?);
        let daemon = node.run(&MAIN_PID)?;
        upgrades.push(apply(&lab, &client, &crun, 1).await?);
        if node.run(&MAIN_PID)? != daemon {
            return Err("the upgrade restarted containerd".into());
        }
        lab.kubectl(&["delete", "noderuntime", "crun"]).run()?;
    }
    let (restart, pod) = (median(restarts), median(pods));
    report("A bare restart of containerd", format_args!("{restart:.0?}"));
    report("A bare pod, to Running", format_args!("{pod:.0?}"));
    report("Install, to Ready, against both", against(median(installs), restart + pod));
    report("New binary, to Ready, against both", against(median(upgrades), restart + pod));

    apply(&lab, &client, &first, 0).await?;
    // Until its idle worker threads have ended.
    std::thread::sleep(REST / 2);
    let pid = node.run(&["pgrep", "-f", "shimwright-installer agent"])?;
    let read = |file: &str| node.run(&["cat", &format!("/proc/{}/{file}", pid.trim())]);
    let busy = || -> Result<u64> {
        let threads = node.run(&["sh", "-c", "cat /proc/$0/task/*/schedstat", pid.trim()])?;
        Ok(threads.lines().filter_map(|it| it.split(' ').next()?.parse::<u64>().ok()).sum())
    };
    let before = busy()?;
    std::thread::sleep(REST);
    report(
        "Installer at rest, CPU",
        format_args!("{:.1?} in {REST:?}", Duration::from_nanos(busy()?.saturating_sub(before))),
    );
    let status = read("status")?;
    report(
        "Installer at rest, memory",
        format_args!(
            "{}, of which {} is not its program",
            mebibytes(&status, "VmRSS")?,
            mebibytes(&status, "RssAnon")?
        ),
    );
    report("Installer, peak memory", mebibytes(&status, "VmHWM")?);
    Ok(())
}

/// So that one measurement does not meet the tail of the last.
fn settle() {
    std::thread::sleep(Duration::from_secs(2));
}

fn restart(node: &Node<'_>) -> Result<Duration> {
    settle();
    let script = "systemctl reset-failed; start=$(date +%s%N); systemctl restart containerd; echo $(($(date +%s%N) - start))";
    Ok(Duration::from_nanos(node.run(&["sh", "-ec", script])?.trim().parse()?))
}

/// From `kubectl apply` until the API server says that it runs. The node has its image.
async fn start_pod(lab: &Lab, client: &Client) -> Result<Duration> {
    let container = json!({"name": "main", "image": BUSYBOX_IMAGE});
    let spec = json!({"containers": [container], "terminationGracePeriodSeconds": 0});
    let pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bare"}, "spec": spec});
    settle();
    let started = Instant::now();
    lab.apply(&pod)?;
    cluster::running(client, "bare").await?;
    let elapsed = started.elapsed();
    lab.kubectl(&["delete", "pod", "bare"]).run()?;
    Ok(elapsed)
}

async fn apply(lab: &Lab, client: &Client, runtime: &Value, generation: i64) -> Result<Duration> {
    settle();
    let started = Instant::now();
    lab.apply(runtime)?;
    cluster::ready(client, runtime["metadata"]["name"].as_str().unwrap_or_default(), generation)
        .await?;
    Ok(started.elapsed())
}
