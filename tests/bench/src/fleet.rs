//! The real operator and API server, with thousands of nodes that are only objects.

use std::fmt::Debug;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource};
use serde_json::{Value, json};
use shimwright_api::{Assignment, NodeInstallation, NodeInstallationSpec, NodeRuntime};
use shimwright_lab::{Lab, Lifetime, Run, progress};
use shimwright_node_state::installer::InstallerState;

use crate::cluster::WRITERS;
use crate::error::Result;
use crate::figures::{against, mebibytes, report};
use crate::objects::{self, BOOT, node_name};
use crate::product::Product;
use crate::{cluster, installers};

/// Where the operator serves its metrics.
const METRICS: &str = "http://127.0.0.1:8081/metrics";

pub(crate) async fn run(product: &Product, size: usize) -> Result {
    let lab = Lab::up("bench", Lifetime::Attached)?;
    lab.stop_controllers()?;
    for crd in shimwright_api::crds() {
        lab.apply(&json!(crd))?;
    }
    let client = &cluster::connect(&lab).await?;
    progress(format_args!("Making {size} nodes and {} pods", size * 10));
    create::<Node>(Api::all(client.clone()), (0..size).map(objects::node)).await?;
    create::<Pod>(Api::default_namespaced(client.clone()), (0..size * 10).map(objects::pod))
        .await?;
    let [first, second, third] = ["one", "two", "three"].map(|name| objects::kata(product, name));
    let first = first?;
    let others = [second?, third?];
    progress("Making a rollout's writes, with no operator");
    let baseline = bare_writes(client, &first, size).await?;

    let measure = async {
        let operator = Operator::start(&lab, product)?;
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
        let operator = Operator::start(&lab, product)?;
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

/// Times the five writes that a rollout makes for each node, at full speed and with no operator
/// watching. The writes are undone afterwards.
async fn bare_writes(client: &Client, runtime: &NodeRuntime, size: usize) -> Result<Duration> {
    let nodes = Api::<Node>::all(client.clone());
    let installations = Api::<NodeInstallation>::all(client.clone());
    let spec = NodeInstallationSpec::new(vec![Assignment::new(
        "one".parse()?,
        runtime.spec.payload()?,
        Time(Timestamp::now()),
    )]);
    let reports = installers::reports(
        &mut InstallerState::new(None, BOOT.parse()?),
        &NodeInstallation::new("any", spec.clone()),
    );
    let label = async |name: &str, labels: Value| {
        nodes
            .patch(
                name,
                &PatchParams::default(),
                &Patch::Merge(json!({"metadata": {"labels": labels}})),
            )
            .await
    };
    let started = Instant::now();
    each(size, async |number| {
        let name = node_name(number);
        installations
            .create(&PostParams::default(), &NodeInstallation::new(&name, spec.clone()))
            .await?;
        label(&name, json!({"example.com/first": "true"})).await?;
        installers::send(&installations, &name, reports.clone()).await?;
        Ok(label(&name, json!({"example.com/second": "true"})).await.map(drop)?)
    })
    .await?;
    let time = started.elapsed();
    each(size, async |number| {
        installations.delete(&node_name(number), &Default::default()).await?;
        Ok(label(
            &node_name(number),
            json!({"example.com/first": null, "example.com/second": null}),
        )
        .await
        .map(drop)?)
    })
    .await?;
    Ok(time)
}

/// The operator's process, which is killed when this value is dropped.
struct Operator(Child);

impl Operator {
    fn start(lab: &Lab, product: &Product) -> Result<Self> {
        let mut command =
            lab.client(&product.programs.join("shimwright-operator"), &["--identity=bench"]);
        Ok(Self(
            command
                .stderr(Stdio::from(std::fs::File::create(lab.dir().join("logs/operator.log"))?))
                .start()?,
        ))
    }

    fn count(&self, what: &str) -> Result<u64> {
        let metrics =
            std::process::Command::new("curl").args(["-sf", "--noproxy", "*", METRICS]).read()?;
        let lines =
            metrics.lines().filter(|line| line.starts_with(&format!("shimwright_{what}_total")));
        Ok(lines.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum())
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
