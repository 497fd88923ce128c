//! How a suite declares its tests, and what each test needs.

use shimwright_lab::RealRuntime;

use crate::Result;
use crate::scene::Scene;

pub(crate) struct Test {
    /// The module path of the test's function.
    pub(crate) path: &'static str,
    pub(crate) body: fn(&Scene<'_>) -> Result,
    pub(crate) needs: Needs,
    /// The real runtime that must be built for the test.
    pub(crate) real_runtime: Option<RealRuntime>,
    /// A slow test runs only if a filter names it, or with `--ignored`.
    pub(crate) is_slow: bool,
}

impl Test {
    /// Has the test use a real runtime. Each takes minutes to build, so the test becomes slow.
    pub(crate) const fn with(self, runtime: RealRuntime) -> Self {
        Self { real_runtime: Some(runtime), ..self.slow() }
    }

    pub(crate) const fn slow(self) -> Self {
        Self { is_slow: true, ..self }
    }

    /// Whether this machine cannot run the test.
    pub(crate) fn is_skipped(&self) -> bool {
        // The error is ignored here, because a machine whose cgroups cannot be read fails as the
        // lab starts.
        self.needs == Needs::CgroupV1 && shimwright_lab::has_cgroup_v2().unwrap_or_default()
    }

    /// The test's name, as `suite::function`.
    pub(crate) fn name(&self) -> &'static str {
        self.path.trim_start_matches("shimwright_e2e::suites::")
    }
}

/// What a test needs from the lab. Tests run in the order of these variants.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Needs {
    /// A cluster of its own, which runs the last release.
    LastRelease,
    /// A cluster of its own, because the test stops the operator or the API server.
    OwnCluster,
    /// A cluster without Shimwright, because the test installs Shimwright itself.
    EmptyCluster,
    /// Only nodes of its own, in the shared cluster.
    OwnNodes,
    /// Nodes of its own on cgroup v1. The test is skipped on a machine with cgroup v2.
    CgroupV1,
    /// The machine to itself, because the test measures time.
    Quiet,
    /// The one node under QEMU that such tests share. Nothing runs beside the test.
    SharedMachine,
}

/// Lists a module's tests. The first ones need only nodes of their own. Each group after a `;` is
/// headed by another of the [`Needs`], or by `Slow` or `SlowInOwnCluster`.
macro_rules! tests {
    ($($body:ident),* $(,)? $(; $needs:ident: $($special:ident),* $(,)?)*) => {
        pub(super) const TESTS: &[crate::harness::Test] = &[
            $(crate::harness::tests!(@one $body, OwnNodes),)*
            $($(crate::harness::tests!(@one $special, $needs),)*)*
        ];
    };
    (@one $body:ident, Slow) => {
        crate::harness::tests!(@one $body, OwnNodes).slow()
    };
    (@one $body:ident, SlowInOwnCluster) => {
        crate::harness::tests!(@one $body, OwnCluster).slow()
    };
    (@one $body:ident, $needs:ident) => {
        crate::harness::Test {
            path: concat!(module_path!(), "::", stringify!($body)),
            body: $body,
            needs: crate::harness::Needs::$needs,
            real_runtime: None,
            is_slow: false,
        }
    };
}
pub(crate) use tests;
