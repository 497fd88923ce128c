//! The real operator and API server, with thousands of nodes that are only objects.

use std::fmt::Debug;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource};
use serde_json::{Value, json};
use shimwright_api::{Assignment, NodeInstallation, NodeInstallationSpec, NodeRuntime, labels};
use shimwright_lab::{Lab, Lifetime, Run, progress};
use shimwright_node_state::installer::InstallerState;

use crate::chart::OperatorPod;
use crate::cluster::WRITERS;
use crate::error::Result;
use crate::figures::{against, mebibytes, report};
use crate::objects::{self, BOOT, node_name};
use crate::product::Product;
use crate::{chart, cluster, installers};

/// Where the operator serves its metrics.
const METRICS: &str = "http://127.0.0.1:8081/metrics";
/// How many writes a rollout makes for each node.
const WRITES_PER_NODE: usize = 5;

pub(crate) async fn run(product: &Product, size: usize) -> Result {
    let lab = Lab::up("bench", Lifetime::Attached)?;
    lab.stop_controllers()?;
    let client = &cluster::connect(&lab).await?;
    progress(format_args!("Making {size} nodes and {} pods", size * 10));
    create::<Node>(Api::all(client.clone()), (0..size).map(objects::node)).await?;
    create::<Pod>(Api::default_namespaced(client.clone()), (0..size * 10).map(objects::pod))
        .await?;
    let [first, second, third] = ["one", "two", "three"].map(|name| objects::kata(product, name));
    let first = first?;
    let others = [second?, third?];
    progress("Installing the chart");
    let pod = &chart::install(&lab, product)?;
    let as_operator = &cluster::connect_as(&pod.kubeconfig).await?;
    chart::prove_policies(client, as_operator, &node_name(0)).await?;
    progress("Making a rollout's writes, with no operator");
    let at_start = Traffic::so_far(&lab)?;
    let baseline = bare_writes(client, as_operator, &first, size).await?;
    let after_baseline = Traffic::so_far(&lab)?;
    let baseline_429s = after_baseline.refusals_since(&at_start, size)?;

    let measure = async {
        let operator = Operator::start(&lab, product, pod)?;
        let runtimes = Api::<NodeRuntime>::all(client.clone());
        operator.wait_for_a_plan().await?;
        let started = Instant::now();
        runtimes.create(&PostParams::default(), &first).await?;
        cluster::ready(client, "one", 0).await?;
        report(
            &format!("Rollout to {size} nodes, against bare writes"),
            against(started.elapsed(), baseline),
        );
        report(
            "  the operator's writes, and its plans",
            format_args!("{}, {}", operator.count("api_writes")?, operator.count("plans")?),
        );
        let rollout_429s = Traffic::so_far(&lab)?.refusals_since(&after_baseline, size)?;
        report(
            "  answers of 429, and to the bare writes",
            format_args!("{rollout_429s}, {baseline_429s}"),
        );
        for runtime in &others {
            runtimes.create(&PostParams::default(), runtime).await?;
        }
        cluster::ready(client, "two", 0).await?;
        cluster::ready(client, "three", 0).await?;
        report("  its peak memory with three runtimes", operator.peak()?);

        let plans = operator.plans_at_rest().await?;
        let beat = json!({"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": Time(Timestamp::now())}]}});
        let nodes = Api::<Node>::all(client.clone());
        each(size / 10, async |number| {
            Ok(nodes
                .patch_status(&node_name(number), &PatchParams::default(), &Patch::Strategic(&beat))
                .await
                .map(drop)?)
        })
        .await?;
        report(
            &format!("  its plans for {} heartbeats", size / 10),
            operator.plans_at_rest().await? - plans,
        );

        drop(operator);
        let started = Instant::now();
        let operator = Operator::start(&lab, product, pod)?;
        operator.wait_for_a_plan().await?;
        let time = started.elapsed();
        operator.plans_at_rest().await?;
        report(
            "  its restart",
            format_args!(
                "{time:.2?}, {} writes, {}",
                operator.count("api_writes")?,
                operator.peak()?
            ),
        );
        Ok(())
    };
    tokio::select! {
        result = measure => result,
        result = installers::run(client) => result,
    }
}

async fn each(count: usize, work: impl AsyncFn(usize) -> Result) -> Result {
    stream::iter(0..count).map(|number| work(number)).buffer_unordered(WRITERS).try_collect().await
}

async fn create<K>(api: Api<K>, objects: impl Iterator<Item = Value>) -> Result
where
    K: Resource
        + Clone
        + Debug
        + k8s_openapi::serde::Serialize
        + k8s_openapi::serde::de::DeserializeOwned,
{
    let create = async |object| {
        Ok(api.create(&PostParams::default(), &serde_json::from_value(object)?).await.map(drop)?)
    };
    stream::iter(objects).map(create).buffer_unordered(WRITERS).try_collect().await
}

/// Times the five writes that a rollout makes for each node, under the same accounts, at full speed
/// and with no operator watching. The writes are undone afterwards.
async fn bare_writes(
    admin: &Client,
    operator: &Client,
    runtime: &NodeRuntime,
    size: usize,
) -> Result<Duration> {
    let nodes = Api::<Node>::all(operator.clone());
    let installations = Api::<NodeInstallation>::all(operator.clone());
    let spec = NodeInstallationSpec::new(vec![Assignment::new(
        "one".parse()?,
        runtime.spec.payload()?,
        Time(Timestamp::now()),
    )]);
    let reports = installers::reports(
        &mut InstallerState::new(None, BOOT.parse()?),
        &NodeInstallation::new("any", spec.clone()),
    );
    let [at_turn, at_proof, undo] = node_patches(runtime).map(Patch::Merge);
    let params = PatchParams::default();
    let started = Instant::now();
    each(size, async |number| {
        let name = node_name(number);
        let mut installation = NodeInstallation::new(&name, spec.clone());
        // No garbage collector runs, so any uid will do.
        installation.metadata.owner_references = Some(vec![OwnerReference {
            api_version: "v1".to_owned(),
            kind: "Node".to_owned(),
            name: name.clone(),
            uid: BOOT.to_owned(),
            ..OwnerReference::default()
        }]);
        installations.create(&PostParams::default(), &installation).await?;
        nodes.patch(&name, &params, &at_turn).await?;
        installers::send(admin, &name, reports.clone()).await?;
        Ok(nodes.patch(&name, &params, &at_proof).await.map(drop)?)
    })
    .await?;
    let time = started.elapsed();
    // The administrator undoes the writes, which spares the API server the policy for Nodes.
    let nodes = Api::<Node>::all(admin.clone());
    let installations = Api::<NodeInstallation>::all(admin.clone());
    each(size, async |number| {
        installations.delete(&node_name(number), &Default::default()).await?;
        Ok(nodes.patch(&node_name(number), &params, &undo).await.map(drop)?)
    })
    .await?;
    Ok(time)
}

/// What the operator writes to a Node at its turn, what it writes at its proof, and a patch that
/// undoes both.
fn node_patches(runtime: &NodeRuntime) -> [Value; 3] {
    let mut at_turn = json!({"labels": {labels::INSTALLER: labels::INSTALLER_VALUE}});
    let mut at_proof = json!({});
    let mut undo = json!({"labels": {labels::INSTALLER: null}, "annotations": null});
    at_turn["annotations"][labels::PROTECTED] = json!(labels::PROTECTIONS.join(","));
    at_proof["annotations"][labels::PROTECTED] = Value::Null;
    for key in labels::PROTECTIONS {
        at_turn["annotations"][key] = json!("true");
        at_proof["annotations"][key] = Value::Null;
    }
    for class in &runtime.spec.classes {
        at_proof["labels"][labels::class(&class.name)] = json!(labels::READY);
        undo["labels"][labels::class(&class.name)] = Value::Null;
    }
    let mut recorded = Vec::new();
    for (key, value) in &runtime.spec.scheduling.node_labels {
        at_proof["labels"][key.as_str()] = json!(value);
        undo["labels"][key.as_str()] = Value::Null;
        recorded.push(key.as_str());
    }
    at_proof["annotations"][labels::NODE_LABELS] = json!(recorded.join(","));
    [at_turn, at_proof, undo].map(|metadata| json!({"metadata": metadata}))
}

/// The API server's own counts of its requests.
struct Traffic {
    /// The requests that its fairness limits have let through as a ServiceAccount's.
    limited: u64,
    /// The requests that it has answered with 429.
    refused: u64,
}

impl Traffic {
    fn so_far(lab: &Lab) -> Result<Self> {
        let metrics = lab.kubectl(&["get", "--raw", "/metrics"]).read()?;
        let dispatched = "apiserver_flowcontrol_dispatched_requests_total";
        Ok(Self {
            limited: total(&metrics, dispatched, r#"flow_schema="service-accounts""#),
            refused: total(&metrics, "apiserver_request_total", r#"code="429""#),
        })
    }

    /// The answers of 429 in a rollout to `size` nodes that began after `earlier`. Fails if any of
    /// its writes can have gone past the fairness limits, as an administrator's do.
    fn refusals_since(&self, earlier: &Self, size: usize) -> Result<u64> {
        let limited = self.limited - earlier.limited;
        if limited < u64::try_from(size * WRITES_PER_NODE)? {
            return Err(format!("only {limited} requests were under the fairness limits").into());
        }
        Ok(self.refused - earlier.refused)
    }
}

/// The sum of those samples of a counter whose line has `label` in it.
fn total(metrics: &str, counter: &str, label: &str) -> u64 {
    let lines = metrics.lines().filter(|line| line.starts_with(counter) && line.contains(label));
    lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum::<f64>() as u64
}

/// The operator's process, which is killed when this value is dropped.
struct Operator(Child);

impl Operator {
    fn start(lab: &Lab, product: &Product, pod: &OperatorPod) -> Result<Self> {
        let mut command = lab.client(&product.programs.join("shimwright-operator"), &pod.args);
        command.env("KUBECONFIG", &pod.kubeconfig).env("POD_NAME", "bench");
        Ok(Self(
            command
                .stderr(Stdio::from(std::fs::File::create(lab.dir().join("logs/operator.log"))?))
                .start()?,
        ))
    }

    fn count(&self, what: &str) -> Result<u64> {
        let metrics =
            std::process::Command::new("curl").args(["-sf", "--noproxy", "*", METRICS]).read()?;
        Ok(total(&metrics, &format!("shimwright_{what}_total"), ""))
    }

    async fn wait_for_a_plan(&self) -> Result {
        let deadline = Instant::now() + Duration::from_mins(5);
        while self.count("plans").unwrap_or(0) == 0 {
            if Instant::now() > deadline {
                return Err("the operator has not started".into());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    async fn plans_at_rest(&self) -> Result<u64> {
        loop {
            let plans = self.count("plans")?;
            tokio::time::sleep(Duration::from_secs(3)).await;
            if self.count("plans")? == plans {
                return Ok(plans);
            }
        }
    }

    fn peak(&self) -> Result<String> {
        mebibytes(&std::fs::read_to_string(format!("/proc/{}/status", self.0.id()))?, "VmHWM")
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}
