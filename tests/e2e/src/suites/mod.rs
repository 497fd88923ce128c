//! The tests, by topic.

mod api;
mod catalog;
mod classes;
mod command;
mod configs;
mod crashes;
mod crio;
mod distributions;
mod docs;
mod drain;
mod drift;
mod failures;
mod faults;
mod files;
mod images;
mod kernel;
mod lifecycle;
mod membership;
mod onload;
mod operator;
mod removal;
mod replacement;
mod requests;
mod rollouts;
mod snapshotters;
mod standalone;
mod takeover;

use shimwright_lab::{Containerd, Driver, NodeSpec};

use crate::harness::Test;

pub(crate) fn all() -> impl Iterator<Item = &'static Test> {
    // The longest come first.
    [
        faults::TESTS,
        if shimwright_lab::HAS_MACHINES { kernel::TESTS } else { &[] },
        onload::TESTS,
        crashes::TESTS,
        catalog::TESTS,
        command::TESTS,
        takeover::TESTS,
        requests::TESTS,
        images::TESTS,
        snapshotters::TESTS,
        replacement::TESTS,
        removal::TESTS,
        rollouts::TESTS,
        drain::TESTS,
        membership::TESTS,
        classes::TESTS,
        operator::TESTS,
        configs::TESTS,
        distributions::TESTS,
        drift::TESTS,
        crio::TESTS,
        lifecycle::TESTS,
        failures::TESTS,
        files::TESTS,
        standalone::TESTS,
        docs::TESTS,
        api::TESTS,
    ]
    .into_iter()
    .flatten()
}

/// The operator runs here, and no test's runtime selects it.
pub(crate) fn operator_node() -> NodeSpec {
    NodeSpec::new("operator", Containerd::V1_7, Driver::Cgroupfs)
}
