//! Finds every fault of a NodeRuntime that the API server or the operator would find.
//!
//! `parse_manifests` stops at the first fault. A review goes on, in three passes: `schema` holds the
//! JSON against the CRD, `lenient` parses each value, and `runtime` applies the rules of
//! `validation` to what could be parsed.

pub(crate) mod fault;
mod lenient;
pub(crate) mod runtime;
mod schema;
