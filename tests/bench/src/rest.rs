//! The memory and the work of a real installer at rest, after it has done some of everything.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use shimwright_lab::{Lab, Lifetime, REGISTRY, progress};
use tokio::time::sleep;

use crate::container::Container;
use crate::error::Result;
use crate::figures::report;
use crate::one_node::{CONTAINERD, OneNode, runtime};
use crate::product::Product;

const UPGRADES: usize = 3;
const SMALL_FILES: usize = 300;
const SHIM: &str = "containerd-shim-copy-v2";
/// The installer is at rest only once its idle worker threads have ended.
const SETTLE: Duration = Duration::from_secs(15);
/// The time between two periodic checks for drift, so that the span holds one.
const SPAN: Duration = Duration::from_mins(5);

pub(crate) async fn run(product: &Product) -> Result {
    let lab = Lab::up("bench-rest", Lifetime::Attached)?;
    let plain_http = format!("--set=downloads.plainHttpRegistries[0]={REGISTRY}");
    let cluster = OneNode::start(&lab, product, &[&plain_http]).await?;
    progress("Installing a shim from an image, its upgrades and a device plugin");
    cluster.apply(&[shim(&lab, 0)?]).await?;
    cluster.start_pods(&["old"], Some("shim")).await?;
    let old_revision = cluster.node.run(&["realpath", "/opt/shimwright/shim/current"])?;
    for release in 1..=UPGRADES {
        cluster.apply(&[shim(&lab, release)?]).await?;
    }
    let plugin = json!({"devicePlugin": {"resource": "example.com/device", "count": 100}});
    cluster.apply(&[runtime("devices", plugin)]).await?;

    progress(format_args!("Resting for {:?}", SETTLE + SPAN));
    sleep(SETTLE).await;
    let installer = Container::all(&cluster, "installer")?.pop().ok_or("no installer runs")?;
    report_memory("Installer at rest", &installer)?;
    let requests_before = lab.requests()?.len();
    let marks_before = installer.process_marks()?;
    let cpu_before = installer.cpu_time()?;
    let started = Instant::now();
    sleep(SPAN).await;
    let cpu = installer.cpu_time()?.saturating_sub(cpu_before);
    let span = started.elapsed();

    report_memory(&format!("  after {span:.0?}"), &installer)?;
    report("  its peak", format_args!("{:.1} MiB", installer.memory("VmHWM")?));
    let percent = 100.0 * cpu.div_duration_f64(span);
    report("  its CPU time", format_args!("{cpu:.1?}, {percent:.3}% of a core"));
    let has_started_none = installer.process_marks()? == marks_before;
    report("  processes that it started", if has_started_none { "none" } else { "at least one" });
    let events = lab.requests()?.split_off(requests_before);
    report_requests("installer", &events);
    report_requests("operator", &events);
    if cluster.node.run(&["test", "-d", old_revision.trim()]).is_err() {
        return Err("the old revision is gone, so its pod did not live throughout".into());
    }
    Ok(())
}

/// Pushes an image with a copy of containerd's shim, and returns its NodeRuntime. A shim runs for as
/// long as its pod, and so keeps its revision in use, which an OCI runtime would not.
fn shim(lab: &Lab, release: usize) -> Result<Value> {
    let mut image = lab.busybox()?.layer();
    for number in 0..SMALL_FILES {
        image = image.file(format!("payload/share/{number}"), 0o644, vec![b'x'; 4096]);
    }
    let binary = [lab.runc_shim(CONTAINERD)?, release.to_string().into_bytes()].concat();
    let image = image.layer().file(format!("payload/{SHIM}"), 0o755, binary);
    let reference = lab.push_images(&[image], &format!("shim:{release}"))?;
    let spec = json!({
        "artifacts": [{"image": reference, "from": "payload"}],
        "classes": [{"name": "shim", "shim": {"path": SHIM, "type": "io.containerd.runc.v2"}}],
    });
    Ok(runtime("shim", spec))
}

fn report_memory(what: &str, installer: &Container<'_>) -> Result {
    let resident = installer.memory("VmRSS")?;
    let anonymous = installer.memory("RssAnon")?;
    let working_set = installer.working_set()?;
    report(
        what,
        format_args!(
            "VmRSS {resident:.1} MiB, RssAnon {anonymous:.1} MiB, working set {working_set:.1} MiB"
        ),
    );
    Ok(())
}

/// Prints the requests of the `installer`, or of the `operator`, that are among the audit `events`.
fn report_requests(component: &str, events: &[Value]) {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut renewals = 0;
    let mut requests = BTreeMap::<String, usize>::new();
    for event in events.iter().filter(|event| text(&event["user"]["username"]).ends_with(component))
    {
        if event["verb"] != "watch" {
            let kind = [&event["verb"], &event["objectRef"]["resource"]].map(text).join(" ");
            *requests.entry(kind).or_default() += 1;
        } else if event["stage"] == "ResponseStarted" {
            // A watch has a second event as it ends.
            renewals += 1;
        }
    }
    let total: usize = requests.values().sum();
    report(
        &format!("  the {component}'s API requests"),
        format_args!("{total} {requests:?}, and {renewals} renewals of watches"),
    );
}
