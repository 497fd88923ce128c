//! One real node: from `kubectl apply` to Ready, and its installer at rest.

use std::time::{Duration, Instant};

use kube::Client;
use serde_json::{Value, json};
use shimwright_lab::{BUSYBOX_IMAGE, Containerd, Driver, Lab, Lifetime, Node, NodeSpec, Run};

use crate::cluster;
use crate::error::Result;
use crate::figures::{against, mebibytes, median, report};
use crate::product::Product;

const ROUNDS: usize = 7;
const MAIN_PID: [&str; 4] = ["systemctl", "show", "--property=MainPID", "containerd"];
const REST: Duration = Duration::from_secs(30);

pub(crate) async fn run(product: &Product) -> Result {
    let lab = Lab::up("bench", Lifetime::Attached)?;
    let node =
        lab.add_nodes(vec![NodeSpec::new("node", Containerd::V2_1, Driver::Cgroupfs)])?.remove(0);
    lab.install_chart(&product.chart(), &product.image)?;
    let client = cluster::connect(&lab).await?;
    let mut crun = lab.crun_runtime()?;
    // This second runtime keeps the installer on the node while crun is removed between rounds.
    let mut anchor = crun.clone();
    anchor["metadata"]["name"] = json!("runc");
    anchor["spec"] = json!({"classes": [{"name": "runc", "existing": {}}]});
    apply(&lab, &client, &anchor, 0).await?;
    let newer = lab.serve("newer", &[lab.crun()?, vec![0]].concat())?;

    let mut restarts = Vec::new();
    let mut pods = Vec::new();
    let mut installs = Vec::new();
    let mut upgrades = Vec::new();
    let first = crun.clone();
    crun["spec"]["artifacts"][0]["url"] = json!(newer.url);
    crun["spec"]["artifacts"][0]["digest"] = json!(newer.digest);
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
    let restart = median(restarts);
    let pod = median(pods);
    report("A bare restart of containerd", format_args!("{restart:.0?}"));
    report("A bare pod, to Running", format_args!("{pod:.0?}"));
    report("Install, to Ready, against both", against(median(installs), restart + pod));
    report("New binary, to Ready, against both", against(median(upgrades), restart + pod));

    apply(&lab, &client, &first, 0).await?;
    // The installer is at rest only once its idle worker threads have ended.
    std::thread::sleep(REST / 2);
    let pid = node.run(&["pgrep", "-f", "shimwright-installer agent"])?;
    let read = |file: &str| node.run(&["cat", &format!("/proc/{}/{file}", pid.trim())]);
    let busy = || -> Result<u64> {
        let threads = node.run(&["sh", "-c", "cat /proc/$0/task/*/schedstat", pid.trim()])?;
        Ok(threads.lines().filter_map(|line| line.split(' ').next()?.parse::<u64>().ok()).sum())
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

/// Pauses, so that a measurement does not overlap with the tail of the last one.
fn settle() {
    std::thread::sleep(Duration::from_secs(2));
}

fn restart(node: &Node<'_>) -> Result<Duration> {
    settle();
    let script = "systemctl reset-failed; start=$(date +%s%N); systemctl restart containerd; echo $(($(date +%s%N) - start))";
    Ok(Duration::from_nanos(node.run(&["sh", "-ec", script])?.trim().parse()?))
}

/// Times a pod from `kubectl apply` until the API server says that it runs. The node already has
/// the pod's image.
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
