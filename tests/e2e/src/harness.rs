//! Starts the lab once, and runs the tests in it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};

use libtest_mimic::{Completion, Failed, Trial};
use serde_json::json;
use shimwright_lab::{BUILDER_IMAGE, Lab, Lifetime, REGISTRY, RealRuntime, Run, progress};

use crate::scene::Scene;
use crate::{Product, Result, Selection, suites};

/// The tests mostly wait, so more run at once than a small machine has cores.
const THREADS: usize = 4;

pub(crate) struct Test {
    /// The path of its function.
    pub(crate) path: &'static str,
    pub(crate) body: fn(&Scene<'_>) -> Result,
    pub(crate) needs: Needs,
    /// What must be built for it.
    pub(crate) real_runtime: Option<RealRuntime>,
}

impl Test {
    pub(crate) const fn with(self, runtime: RealRuntime) -> Self {
        Self { real_runtime: Some(runtime), ..self }
    }

    /// Whether it runs when no filter is given. A real runtime takes minutes to build.
    pub(crate) fn is_routine(&self) -> bool {
        self.real_runtime.is_none()
    }

    /// Whether this machine cannot run it.
    pub(crate) fn is_skipped(&self) -> bool {
        // A machine whose cgroups cannot be read fails as the lab starts.
        self.needs == Needs::CgroupV1 && shimwright_lab::has_cgroup_v2().unwrap_or_default()
    }

    /// Its suite and its function.
    pub(crate) fn name(&self) -> &'static str {
        self.path.trim_start_matches("shimwright_e2e::suites::")
    }
}

/// In the order in which they are run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Needs {
    /// It has a cluster of its own, which runs the last release.
    LastRelease,
    /// It stops the operator or the API server.
    OwnCluster,
    /// It installs Shimwright itself.
    EmptyCluster,
    OwnNodes,
    /// Its own nodes must be on cgroup v1, so it is skipped on a machine with v2.
    CgroupV1,
    /// It measures time, so nothing runs beside it.
    Quiet,
    /// It borrows the node under QEMU that such tests share, so nothing runs beside it.
    SharedMachine,
}

/// Lists a module's tests.
macro_rules! tests {
    ($($body:ident),* $(,)? $(; $needs:ident: $($special:ident),* $(,)?)*) => {
        pub(super) const TESTS: &[crate::harness::Test] = &[
            $(crate::harness::tests!(@one $body, OwnNodes),)*
            $($(crate::harness::tests!(@one $special, $needs),)*)*
        ];
    };
    (@one $body:ident, $needs:ident) => {
        crate::harness::Test {
            path: concat!(module_path!(), "::", stringify!($body)),
            body: $body,
            needs: crate::harness::Needs::$needs,
            real_runtime: None,
        }
    };
}
pub(crate) use tests;

struct World {
    /// The cluster of the tests that need none of their own, if any is selected.
    shared: Option<Lab>,
    product: Product,
    turn: RwLock<()>,
}

/// Runs the selected tests, and says whether all passed.
pub fn run(product: Product, selection: Selection) -> shimwright_lab::Result<bool> {
    let Selection { tests, mut arguments } = selection;
    arguments.test_threads.get_or_insert(THREADS);
    let shared = if tests.iter().any(|test| test.needs >= Needs::OwnNodes) {
        Some(start_cluster(&lab_name(), &product.chart, &product.image)?)
    } else {
        None
    };
    let world = Arc::new(World { shared, product, turn: RwLock::new(()) });
    let trials = tests.into_iter().enumerate().map(|(number, test)| {
        let world = Arc::clone(&world);
        Trial::ignorable_test(test.name(), move || {
            if test.is_skipped() {
                return Ok(Completion::ignored_with("it needs a machine with cgroup v1"));
            }
            world.run(number, test).map(|()| Completion::Completed)
        })
    });
    Ok(!libtest_mimic::run(&arguments, trials.collect()).has_failed())
}

/// Two checkouts can run their tests at once if they give their labs different names.
fn lab_name() -> String {
    std::env::var("E2E_LAB").unwrap_or_else(|_| "e2e".to_owned())
}

fn start_cluster(name: &str, chart: &Path, image: &Path) -> shimwright_lab::Result<Lab> {
    let lab = Lab::up(name, Lifetime::Attached)?;
    progress("Installing the chart");
    lab.add_nodes(vec![suites::operator_node()])?;
    // Else an operator that is replaced could land on a test's node.
    let pinned = format!(
        "--set-string=operator.nodeSelector.kubernetes\\.io/hostname={}",
        suites::operator_node().name
    );
    // So the lab's first address is reached directly, and its second through the proxy.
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
        let _alone = is_alone.then(|| self.turn.write().unwrap_or_else(PoisonError::into_inner));
        let _shared = (!is_alone).then(|| self.turn.read().unwrap_or_else(PoisonError::into_inner));
        let started = std::time::Instant::now();
        let (name, product) = (format!("{}-{number}", lab_name()), &self.product);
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
        // The harness prints the whole of a failure only after the last test.
        if let Err(error) = &result {
            eprintln!("        {}", error.chars().take(2000).collect::<String>());
        }
        Ok(result.and(cleared)?)
    }
}
