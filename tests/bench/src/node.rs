//! Times an install and an upgrade on one real node, and the install again among many pods.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use shimwright_lab::{Lab, Lifetime, NAMESPACE, Run, progress};
use tokio::time::sleep;

use crate::error::Result;
use crate::figures::{against, median, report};
use crate::one_node::OneNode;
use crate::options::Options;
use crate::product::Product;

const ROUNDS: u32 = 20;
const CROWDED_ROUNDS: u32 = 3;
/// The shortest pause before a timing, in which the tail of the last step ends.
const SETTLE: Duration = Duration::from_millis(1500);
/// How often the kubelet looks at its containers.
const KUBELET_PERIOD: Duration = Duration::from_secs(1);
const MAIN_PID: [&str; 4] = ["systemctl", "show", "--property=MainPID", "containerd"];

pub(crate) async fn run(product: &Product, options: &Options) -> Result {
    let lab = Lab::up("bench", Lifetime::Attached)?;
    let logs = options.logs.as_deref();
    let flags: &[&str] = if logs.is_some() { &["--set=logLevel=debug"] } else { &[] };
    let cluster = &OneNode::start(&lab, product, flags).await?;

    let mut floors = Floors::default();
    let mut installs = Vec::new();
    let mut upgrades = Vec::new();
    for round in Round::all(cluster, options.rounds.unwrap_or(ROUNDS), logs) {
        floors.measure(&round).await?;
        installs.push(round.change("install").await?);
        let daemon = cluster.node.run(&MAIN_PID)?;
        upgrades.push(round.change("upgrade").await?);
        if cluster.node.run(&MAIN_PID)? != daemon {
            return Err("the upgrade restarted containerd".into());
        }
        lab.kubectl(&["delete", "noderuntime", "crun"]).run()?;
    }
    let (restart, pod) = floors.report_medians();
    report("Install, against both", against(report_rounds("Install", installs), restart + pod));
    report("Upgrade, against the pod", against(report_rounds("Upgrade", upgrades), pod));

    if options.pods == 0 {
        return Ok(());
    }
    progress(format_args!("Starting {} pods", options.pods));
    let names = Vec::from_iter((0..options.pods).map(|number| format!("crowd-{number}")));
    cluster.start_pods(&Vec::from_iter(names.iter().map(String::as_str)), None).await?;
    let mut floors = Floors::default();
    let mut installs = Vec::new();
    for round in Round::all(cluster, options.rounds.unwrap_or(CROWDED_ROUNDS), logs) {
        floors.measure(&round).await?;
        installs.push(round.change("crowded-install").await?);
        lab.kubectl(&["delete", "noderuntime", "crun"]).run()?;
    }
    let (restart, pod) = floors.report_medians();
    report(
        &format!("Install among {} pods, against both", options.pods),
        against(report_rounds("Install", installs), restart + pod),
    );
    Ok(())
}

/// Prints each round's time, and returns the median.
fn report_rounds(what: &str, times: Vec<Duration>) -> Duration {
    let middle = median(times.clone());
    report(what, format_args!("{middle:.2?}, of {times:.2?}"));
    middle
}

#[derive(Default)]
struct Floors {
    restarts: Vec<Duration>,
    pods: Vec<Duration>,
}

impl Floors {
    async fn measure(&mut self, round: &Round<'_>) -> Result {
        self.restarts.push(round.restart().await?);
        self.pods.push(round.pod().await?);
        Ok(())
    }

    /// Prints both floors, and returns the restart's median and the pod's.
    fn report_medians(self) -> (Duration, Duration) {
        let restart = report_rounds("A bare restart of containerd", self.restarts);
        (restart, report_rounds("A bare pod", self.pods))
    }
}

struct Round<'a> {
    cluster: &'a OneNode<'a>,
    number: u32,
    /// The pause before each timing.
    pause: Duration,
    logs: Option<&'a Path>,
}

impl<'a> Round<'a> {
    /// The rounds' pauses are spread over the kubelet's period. With one pause for all, each round
    /// would start at the same point of that period, which may be a lucky one.
    fn all(cluster: &'a OneNode<'a>, count: u32, logs: Option<&'a Path>) -> Vec<Self> {
        let pause = |number: u32| SETTLE + KUBELET_PERIOD * number / count;
        (0..count).map(|number| Self { cluster, number, pause: pause(number), logs }).collect()
    }

    /// Times a restart until CRI is up. `systemctl` waits for containerd to say that it is ready,
    /// which 2.1 does once its CRI plugin has found the pods again and serves.
    async fn restart(&self) -> Result<Duration> {
        sleep(self.pause).await;
        let script = "systemctl reset-failed; start=$(date +%s%N); systemctl restart containerd; echo $(($(date +%s%N) - start))";
        Ok(Duration::from_nanos(self.cluster.node.run(&["sh", "-ec", script])?.trim().parse()?))
    }

    /// Times a pod from create to Ready.
    async fn pod(&self) -> Result<Duration> {
        // A first pod takes the kubelet's recovery from the restart, which would raise the floor.
        self.cluster.start_pods(&["first"], None).await?;
        sleep(self.pause).await;
        let started = Instant::now();
        self.cluster.start_pods(&["bare"], None).await?;
        let time = started.elapsed();
        self.cluster.lab.kubectl(&["delete", "pod", "first", "bare"]).run()?;
        Ok(time)
    }

    /// Times crun from apply to Ready, with a binary that the node has never seen.
    async fn change(&self, what: &str) -> Result<Duration> {
        let release = format!("{what}-{}", self.number);
        let runtime = self.cluster.crun("crun", &release)?;
        sleep(self.pause).await;
        let applied = Timestamp::now();
        let started = Instant::now();
        self.cluster.apply(&[runtime]).await?;
        let time = started.elapsed();
        if let Some(folder) = self.logs {
            fs::create_dir_all(folder)?;
            fs::write(folder.join(format!("{release}.log")), self.timeline(applied)?)?;
        }
        Ok(time)
    }

    /// What the installer and the operator have logged from `applied` until now, in order of time.
    fn timeline(&self, applied: Timestamp) -> Result<String> {
        let mut lines = vec![
            format!("{applied:.9} bench: apply"),
            format!("{:.9} bench: Ready", Timestamp::now()),
        ];
        for component in ["installer", "operator"] {
            let mut kubectl = self.cluster.lab.kubectl(&["logs", "--timestamps", "--tail=-1"]);
            kubectl.arg(format!("--namespace={NAMESPACE}"));
            kubectl.arg(format!("--selector=app.kubernetes.io/component={component}"));
            let log = kubectl.arg(format!("--since-time={applied:.0}")).read()?;
            let entries = log.lines().filter_map(|line| line.split_once(' '));
            lines.extend(entries.map(|(time, text)| format!("{time} {component}: {text}")));
        }
        lines.sort();
        Ok(lines.join("\n") + "\n")
    }
}
