//! How time, memory and etcd grow with ten times the runtimes, and with ten times the specs.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use shimwright_lab::{Lab, Lifetime};
use tokio::time::sleep;

use crate::container::Container;
use crate::error::Result;
use crate::etcd;
use crate::figures::report;
use crate::one_node::{OneNode, runtime};
use crate::product::Product;

/// One NodeRuntime may hold only 64 KiB of files, so this many share them.
const RUNTIMES_WITH_FILES: usize = 10;
/// A pause in which the last writes land, and the probe Pods go.
const SETTLE: Duration = Duration::from_secs(3);
/// What `measure` returns, with the units.
const COSTS: [(&str, &str); 5] = [
    ("time to Ready", "s"),
    ("the installer's peak memory", "MiB"),
    ("the operator's peak memory", "MiB"),
    ("stored in etcd", "KiB"),
    ("written to etcd", "KiB"),
];

#[derive(Clone, Copy)]
enum Work {
    Runtimes(usize),
    KibibytesOfSpecs(usize),
}

pub(crate) async fn run(product: &Product) -> Result {
    for (title, small, large) in [
        ("30 runtimes, against 3", Work::Runtimes(3), Work::Runtimes(30)),
        ("500 KiB of specs, against 50", Work::KibibytesOfSpecs(50), Work::KibibytesOfSpecs(500)),
    ] {
        let small = measure(product, small).await?;
        let large = measure(product, large).await?;
        report(title, "");
        for ((what, unit), (small, large)) in COSTS.into_iter().zip(small.into_iter().zip(large)) {
            let ratio = large / small;
            report(
                &format!("  {what}"),
                format_args!("{large:.1} {unit}, {ratio:.2} times {small:.1} {unit}"),
            );
        }
    }
    Ok(())
}

/// Returns the [`COSTS`] of the work. It has a new cluster, since a process's peak never falls.
async fn measure(product: &Product, work: Work) -> Result<[f64; COSTS.len()]> {
    let lab = Lab::up("bench", Lifetime::Attached)?;
    let cluster = OneNode::start(&lab, product, &[]).await?;
    let runtimes = match work {
        Work::Runtimes(count) => (0..count)
            .map(|number| cluster.crun(&format!("crun-{number}"), "first"))
            .collect::<Result<Vec<_>>>()?,
        Work::KibibytesOfSpecs(size) => (0..RUNTIMES_WITH_FILES)
            .map(|number| with_a_file(number, size * 1024 / RUNTIMES_WITH_FILES))
            .collect(),
    };
    sleep(SETTLE).await;
    let stored_before = etcd::stored_bytes(&lab)?;
    let written_before = etcd::written_bytes(&lab)?;
    let started = Instant::now();
    cluster.apply(&runtimes).await?;
    let time = started.elapsed();
    sleep(SETTLE).await;
    let written = etcd::written_bytes(&lab)? - written_before;
    let stored = etcd::stored_bytes(&lab)? - stored_before;
    Ok([
        time.as_secs_f64(),
        peak(&cluster, "installer")?,
        peak(&cluster, "operator")?,
        stored / 1024.0,
        written / 1024.0,
    ])
}

/// A NodeRuntime that is only an inline file. It has no class, whose restart and proof would hide
/// what the file costs.
fn with_a_file(number: usize, bytes: usize) -> Value {
    let mut random = fastrand::Rng::with_seed(number as u64);
    let content = String::from_iter((0..bytes).map(|_| random.alphanumeric()));
    runtime(&format!("files-{number}"), json!({"files": [{"path": "data", "content": content}]}))
}

/// The highest peak among a component's pods, in MiB.
fn peak(cluster: &OneNode<'_>, component: &str) -> Result<f64> {
    let mut highest = 0.0;
    for container in Container::all(cluster, component)? {
        highest = container.memory("VmHWM")?.max(highest);
    }
    Ok(highest)
}
