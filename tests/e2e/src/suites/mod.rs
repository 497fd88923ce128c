//! The tests, by topic.

mod api;
mod catalog;
mod classes;
mod clouds;
mod command;
mod configs;
mod crashes;
mod crio;
mod day_two;
mod distributions;
mod docs;
mod downloads;
mod drain;
mod drift;
mod environment;
mod failures;
mod faults;
mod files;
mod fleet;
mod history;
mod images;
mod jobs;
mod kata;
mod kernel;
mod kernel_upgrade;
mod labels;
mod leftovers;
mod lifecycle;
mod logs;
mod main_job;
mod membership;
mod mirror;
mod monitoring;
mod node_settings;
mod onload;
mod openshift;
mod operator;
mod patching;
mod plan_diff;
mod proofs;
mod real;
mod registries;
mod rehearsals;
mod removal;
mod repairs;
mod replacement;
mod requests;
mod rest;
mod restarts;
mod rollouts;
mod security;
mod selinux;
mod services;
mod signing;
mod snapshotters;
mod soci;
mod standalone;
mod steering;
mod sweeps;
mod takeover;
mod trials;
mod tutorial;
mod usage;
mod virtual_node;

use shimwright_lab::{Containerd, Driver, NodeSpec};

use crate::harness::Test;

pub(crate) fn all() -> impl Iterator<Item = &'static Test> {
    // The slowest suites come first, so that the run does not end with one long test on its own.
    [
        main_job::TESTS,
        if shimwright_lab::HAS_MACHINES { selinux::TESTS } else { &[] },
        if shimwright_lab::HAS_MACHINES { virtual_node::TESTS } else { &[] },
        if shimwright_lab::HAS_MACHINES { sweeps::UNDER_QEMU } else { &[] },
        sweeps::TESTS,
        if shimwright_lab::HAS_MACHINES { tutorial::TESTS } else { &[] },
        day_two::TESTS,
        faults::TESTS,
        monitoring::TESTS,
        if shimwright_lab::HAS_MACHINES { kernel::TESTS } else { &[] },
        if shimwright_lab::HAS_MACHINES { kernel_upgrade::TESTS } else { &[] },
        onload::TESTS,
        node_settings::TESTS,
        if shimwright_lab::HAS_MACHINES { node_settings::UNDER_QEMU } else { &[] },
        crashes::TESTS,
        catalog::TESTS,
        kata::TESTS,
        if shimwright_lab::HAS_MACHINES { kata::UNDER_QEMU } else { &[] },
        command::TESTS,
        history::TESTS,
        takeover::TESTS,
        requests::TESTS,
        images::TESTS,
        mirror::TESTS,
        security::TESTS,
        registries::TESTS,
        clouds::TESTS,
        openshift::TESTS,
        jobs::TESTS,
        snapshotters::TESTS,
        services::TESTS,
        soci::TESTS,
        replacement::TESTS,
        patching::TESTS,
        plan_diff::TESTS,
        labels::TESTS,
        fleet::TESTS,
        repairs::TESTS,
        leftovers::TESTS,
        downloads::TESTS,
        rest::TESTS,
        restarts::TESTS,
        usage::TESTS,
        trials::TESTS,
        proofs::TESTS,
        rehearsals::TESTS,
        removal::TESTS,
        rollouts::TESTS,
        steering::TESTS,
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
        logs::TESTS,
        files::TESTS,
        standalone::TESTS,
        environment::TESTS,
        signing::TESTS,
        docs::TESTS,
        api::TESTS,
        if shimwright_lab::HAS_MACHINES { real::TESTS } else { &[] },
    ]
    .into_iter()
    .flatten()
}

/// The node that the operator runs on. No test's runtime selects this node.
pub(crate) fn operator_node() -> NodeSpec {
    NodeSpec::new("operator", Containerd::V1_7, Driver::Cgroupfs)
}
