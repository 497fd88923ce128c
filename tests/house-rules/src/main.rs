//! Checks the repository against the house rules that CONTRIBUTING.md lists.
//!
//! The checks only read files, so they need neither root nor the lab.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "these are tests")]

mod catalog;
mod closures;
mod docs;
mod imports;
mod repository;
mod tokens;
mod troubleshooting;

use crate::repository::Repository;

#[track_caller]
fn assert_none(findings: &[String], advice: &str) {
    assert!(findings.is_empty(), "{advice}\n\n{}\n", findings.join("\n"));
}

#[test]
fn no_crate_has_an_import_circle() {
    assert_none(
        &imports::circles(&Repository::this()),
        "These modules import each other. Move what they share into a module below them.",
    );
}

#[test]
fn no_closure_calls_its_argument_it() {
    assert_none(
        &closures::with_an_argument_called_it(&Repository::this()),
        "Name each of these closures' arguments for what it is.",
    );
}

#[test]
fn every_link_in_the_docs_leads_somewhere() {
    assert_none(
        &docs::broken_links(&Repository::this()),
        "These links lead to a file or a heading that does not exist.",
    );
}

#[test]
fn every_deploy_path_in_the_docs_commands_exists() {
    assert_none(
        &docs::missing_deploy_paths(&Repository::this()),
        "These commands name a path that does not exist.",
    );
}

#[test]
fn every_entry_of_the_catalog_has_a_guide() {
    assert_none(
        &catalog::missing_guides(&Repository::this()),
        "Write the guide of each of these entries.",
    );
}

#[test]
fn troubleshooting_explains_every_reason_and_phase_and_no_other() {
    assert_none(
        &troubleshooting::mismatches(&Repository::this()),
        "Make the tables of docs/guides/troubleshooting.md agree with the code.",
    );
}
