//! Starts the lab once, and runs the tests in it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, PoisonError, RwLock};

use libtest_mimic::{Arguments, Failed, Trial};
use shimwright_lab::{Lab, Lifetime, NAMESPACE, Run, progress};

use crate::scene::Scene;
use crate::{Product, Result, suites};

/// The tests mostly wait, so more run at once than a small machine has cores.
const THREADS: usize = 4;

pub(crate) struct Test {
    pub(crate) name: &'static str,
    pub(crate) body: fn(&Scene<'_>) -> Result,
    /// It changes the whole cluster, or measures time, so nothing runs beside it.
    pub(crate) alone: bool,
}

/// Lists a module's tests.
macro_rules! tests {
    ($($body:ident),* $(,)? $(; alone: $($alone:ident),* $(,)?)?) => {
        pub(super) const TESTS: &[crate::harness::Test] = &[
            $(crate::harness::tests!(@one $body, false),)*
            $($(crate::harness::tests!(@one $alone, true),)*)?
        ];
    };
    (@one $body:ident, $alone:literal) => {
        crate::harness::Test {
            name: concat!(module_path!(), "::", stringify!($body)),
            body: $body,
            alone: $alone,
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
    let lab = Lab::up("e2e", Lifetime::Attached)?;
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
    lab.helm(&upgrade).arg(&product.chart).run()?;
    let world = Arc::new(World { lab, product, turn: RwLock::new(()) });

    // The harness takes one filter, and we take several with commas between them.
    let filter = arguments.filter.take().unwrap_or_default();
    let is_selected = |test: &&Test| filter.split(',').any(|it| test.name.contains(it));
    let mut tests: Vec<_> = suites::all().filter(is_selected).collect();
    tests.sort_by_key(|test| test.alone);
    let trials = tests.into_iter().enumerate().map(|(number, test)| {
        let world = Arc::clone(&world);
        let name = test.name.trim_start_matches("shimwright_e2e::suites::");
        Trial::test(name, move || world.run(number, test))
    });
    Ok(!libtest_mimic::run(&arguments, trials.collect()).has_failed())
}

impl World {
    fn run(&self, number: usize, test: &Test) -> std::result::Result<(), Failed> {
        let _alone = test.alone.then(|| self.turn.write().unwrap_or_else(PoisonError::into_inner));
        let _shared =
            (!test.alone).then(|| self.turn.read().unwrap_or_else(PoisonError::into_inner));
        let started = std::time::Instant::now();
        let scene = Scene::new(&self.lab, &self.product, format!("t{number}"));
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
