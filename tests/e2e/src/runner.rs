//! Starts the lab once, and runs the tests in it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};

use libtest_mimic::{Completion, Failed, Trial};
use serde_json::json;
use shimwright_lab::{BUILDER_IMAGE, Lab, Lifetime, REGISTRY, Run, progress};

use crate::harness::{Needs, Test};
use crate::product::Product;
use crate::scene::Scene;
use crate::selection::Selection;
use crate::suites;

/// How many tests run at once. They mostly wait, so that is more than a small machine has cores.
const THREADS: usize = 4;

struct World {
    /// The cluster of the tests that need none of their own, if any is selected.
    shared: Option<Lab>,
    product: Product,
    /// A test that must run alone holds this lock for writing, and any other test for reading.
    machine: RwLock<()>,
}

/// How a run of the tests ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// No test failed.
    Passed,
    /// At least one test failed.
    Failed,
}

/// Runs the selected tests.
///
/// # Errors
///
/// Fails if the shared cluster cannot be started. A test that fails is an [`Outcome`], not an
/// error.
pub fn run(product: Product, selection: Selection) -> shimwright_lab::Result<Outcome> {
    let Selection { tests, mut arguments } = selection;
    arguments.test_threads.get_or_insert(THREADS);
    let shared = if tests.iter().any(|test| test.needs >= Needs::OwnNodes) {
        Some(start_cluster(&lab_name(), &product.chart, &product.image)?)
    } else {
        None
    };
    let world = Arc::new(World { shared, product, machine: RwLock::new(()) });
    let trials = tests.into_iter().enumerate().map(|(number, test)| {
        let world = Arc::clone(&world);
        Trial::ignorable_test(test.name(), move || {
            if test.is_skipped() {
                return Ok(Completion::ignored_with("it needs a machine with cgroup v1"));
            }
            world.run(number, test).map(|()| Completion::Completed)
        })
    });
    let conclusion = libtest_mimic::run(&arguments, trials.collect());
    Ok(if conclusion.has_failed() { Outcome::Failed } else { Outcome::Passed })
}

/// The name of the shared lab. Two checkouts can run their tests at once if `E2E_LAB` gives their
/// labs different names.
fn lab_name() -> String {
    std::env::var("E2E_LAB").unwrap_or_else(|_| "e2e".to_owned())
}

fn start_cluster(name: &str, chart: &Path, image: &Path) -> shimwright_lab::Result<Lab> {
    let lab = Lab::up(name, Lifetime::Attached)?;
    progress("Installing the chart");
    lab.add_nodes(vec![suites::operator_node()])?;
    // The operator is pinned to its node, because a replacement pod could otherwise land on a
    // test's node.
    let pinned = format!(
        "--set-string=operator.nodeSelector.kubernetes\\.io/hostname={}",
        suites::operator_node().name
    );
    // With this `noProxy`, the lab's first address is reached directly, and its second address
    // through the proxy.
    let downloads = json!({
        "proxy": lab.start_proxy()?,
        "noProxy": ["10.77.0.0/24"],
        "registryMirrors": [format!("quay.io={REGISTRY}/quay")],
        "plainHttpRegistries": [REGISTRY],
    });
    lab.chart_command(chart, image)?
        .arg(pinned)
        .arg(format!("--set=builder.image={BUILDER_IMAGE}"))
        .arg(format!("--set-json=downloads={downloads}"))
        .arg(format!("--set-file=downloads.caBundle={}", lab.authority().display()))
        .run()?;
    Ok(lab)
}

impl World {
    fn run(&self, number: usize, test: &Test) -> std::result::Result<(), Failed> {
        let is_alone = test.needs >= Needs::Quiet;
        let _alone = is_alone.then(|| self.machine.write().unwrap_or_else(PoisonError::into_inner));
        let _shared =
            (!is_alone).then(|| self.machine.read().unwrap_or_else(PoisonError::into_inner));
        let started = std::time::Instant::now();
        let name = format!("{}-{number}", lab_name());
        let product = &self.product;
        let own = match test.needs {
            Needs::LastRelease => {
                let last = product.last_release.as_ref().ok_or("the last release is not built")?;
                Some(start_cluster(&name, &last.chart, &last.image)?)
            }
            Needs::OwnCluster => Some(start_cluster(&name, &product.chart, &product.image)?),
            Needs::EmptyCluster => Some(Lab::up(&name, Lifetime::Attached)?),
            Needs::OwnNodes | Needs::CgroupV1 | Needs::Quiet | Needs::SharedMachine => None,
        };
        let lab = own.as_ref().or(self.shared.as_ref()).ok_or("no cluster is running")?;
        let scene = Scene::new(lab, product, format!("t{number}"));
        let result =
            catch_unwind(AssertUnwindSafe(|| (test.body)(&scene))).unwrap_or_else(|panic| {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref().copied()).unwrap_or_default();
                Err(text.into())
            });
        let result = result.map_err(|error| format!("{error}\n{}", scene.describe()));
        let cleared = scene.clear().map_err(|error| format!("cannot clear up: {error}"));
        eprintln!("{:>4} s  {}", started.elapsed().as_secs(), test.name());
        // The start of a failure is printed now, because libtest-mimic prints failures only after
        // the last test.
        if let Err(error) = &result {
            eprintln!("        {}", error.chars().take(2000).collect::<String>());
        }
        Ok(result.and(cleared)?)
    }
}
