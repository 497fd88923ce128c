//! Starts the lab once, and runs the tests in it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, PoisonError, RwLock};

use libtest_mimic::{Arguments, Failed, Trial};
use serde_json::json;
use shimwright_lab::{BUILDER_IMAGE, Lab, Lifetime, NAMESPACE, REGISTRY, Run, progress};

use crate::scene::Scene;
use crate::{Product, Result, suites};

/// The tests mostly wait, so more run at once than a small machine has cores.
const THREADS: usize = 4;

pub(crate) struct Test {
    pub(crate) name: &'static str,
    pub(crate) body: fn(&Scene<'_>) -> Result,
    pub(crate) needs: Needs,
}

/// In the order in which they are run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Needs {
    /// It stops the operator or the API server.
    OwnCluster,
    /// It installs Shimwright itself.
    EmptyCluster,
    OwnNodes,
    /// It measures time, so nothing runs beside it.
    Quiet,
}

/// Lists a module's tests.
macro_rules! tests {
    ($($body:ident),* $(,)? $(; $needs:ident: $($special:ident),* $(,)?)?) => {
        pub(super) const TESTS: &[crate::harness::Test] = &[
            $(crate::harness::tests!(@one $body, OwnNodes),)*
            $($(crate::harness::tests!(@one $special, $needs),)*)?
        ];
    };
    (@one $body:ident, $needs:ident) => {
        crate::harness::Test {
            name: concat!(module_path!(), "::", stringify!($body)),
            body: $body,
            needs: crate::harness::Needs::$needs,
        }
    };
}
pub(crate) use tests;

struct World {
    lab: Lab,
    product: Product,
    turn: RwLock<()>,
}

/// Runs the tests that `harness`, the options of `cargo test`'s harness, selects.
pub fn run(product: Product, harness: Vec<String>) -> shimwright_lab::Result<bool> {
    let mut arguments = Arguments::from_iter(std::iter::once("e2e".to_owned()).chain(harness));
    arguments.test_threads.get_or_insert(THREADS);
    let lab = start_cluster("e2e", &product)?;
    let world = Arc::new(World { lab, product, turn: RwLock::new(()) });

    // The harness takes one filter, and we take several with commas between them.
    let filter = arguments.filter.take().unwrap_or_default();
    let is_selected = |test: &&Test| filter.split(',').any(|it| test.name.contains(it));
    let mut tests: Vec<_> = suites::all().filter(is_selected).collect();
    tests.sort_by_key(|test| test.needs);
    let trials = tests.into_iter().enumerate().map(|(number, test)| {
        let world = Arc::clone(&world);
        let name = test.name.trim_start_matches("shimwright_e2e::suites::");
        Trial::test(name, move || world.run(number, test))
    });
    Ok(!libtest_mimic::run(&arguments, trials.collect()).has_failed())
}

fn start_cluster(name: &str, product: &Product) -> shimwright_lab::Result<Lab> {
    let lab = Lab::up(name, Lifetime::Attached)?;
    progress("Installing the chart");
    lab.add_nodes(vec![suites::operator_node()])?;
    lab.install_chart(&product.chart, &product.image)?;
    // Else an operator that is replaced could land on a test's node.
    let pinned = format!(
        "--set-string=operator.nodeSelector.kubernetes\\.io/hostname={}",
        suites::operator_node().name
    );
    let upgrade =
        ["upgrade", "shimwright", "--namespace", NAMESPACE, "--reuse-values", "--wait", &pinned];
    // So the lab's first address is reached directly, and its second through the proxy.
    let downloads = json!({
        "proxy": lab.start_proxy()?,
        "noProxy": ["10.77.0.0/24"],
        "registryMirrors": [format!("quay.io={REGISTRY}/quay")],
        "plainHttpRegistries": [REGISTRY],
    });
    (lab.helm(&upgrade).arg(&product.chart))
        .arg(format!("--set=builder.image={BUILDER_IMAGE}"))
        .arg(format!("--set-json=downloads={downloads}"))
        .arg(format!("--set-file=downloads.caBundle={}", lab.authority().display()))
        .run()?;
    Ok(lab)
}

impl World {
    fn run(&self, number: usize, test: &Test) -> std::result::Result<(), Failed> {
        let is_alone = test.needs == Needs::Quiet;
        let _alone = is_alone.then(|| self.turn.write().unwrap_or_else(PoisonError::into_inner));
        let _shared = (!is_alone).then(|| self.turn.read().unwrap_or_else(PoisonError::into_inner));
        let started = std::time::Instant::now();
        let own = match test.needs {
            Needs::OwnCluster => Some(start_cluster(&format!("e2e-{number}"), &self.product)?),
            Needs::EmptyCluster => Some(Lab::up(&format!("e2e-{number}"), Lifetime::Attached)?),
            Needs::OwnNodes | Needs::Quiet => None,
        };
        let scene =
            Scene::new(own.as_ref().unwrap_or(&self.lab), &self.product, format!("t{number}"));
        let result =
            catch_unwind(AssertUnwindSafe(|| (test.body)(&scene))).unwrap_or_else(|panic| {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref().copied()).unwrap_or_default();
                Err(text.into())
            });
        let result = result.map_err(|error| format!("{error}\n{}", scene.describe()));
        let cleared = scene.clear().map_err(|error| format!("cannot clear up: {error}"));
        eprintln!("{:>4} s  {}", started.elapsed().as_secs(), test.name);
        Ok(result.and(cleared)?)
    }
}
