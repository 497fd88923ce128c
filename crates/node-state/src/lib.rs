//! Decides what each node does next. No I/O, and time is an argument.
//!
//! [`fleet`] is the operator's half: which nodes go next, which labels they get, and what a
//! runtime's status says. [`installer`] is one node's half: what to do about its assignments, and
//! what to report.
//!
//! ```
//! use shimwright_node_state::fleet::{Node, Runtime, plan};
//!
//! let manifest = shimwright_api::parse_manifests(
//!     "{apiVersion: shimwright.dev/v1alpha1, kind: NodeRuntime, metadata: {name: crun},
//!       spec: {classes: [{name: crun, existing: {}}]}}",
//! )?
//! .remove(0);
//! let mut runtime = Runtime::new(manifest.name, Ok(manifest.spec));
//! runtime.has_finalizer = true;
//!
//! let labels = std::collections::BTreeMap::from([("kubernetes.io/os".to_owned(), "linux".to_owned())]);
//! let nodes = ["a", "b", "c"].map(|name| Node::new(name, &labels, true, "boot"));
//! let runtimes = [runtime];
//! let plan = plan(&runtimes, &nodes, &[], &Default::default(), k8s_openapi::jiff::Timestamp::now());
//! let canaries: Vec<_> = plan.nodes.iter().map(|writes| writes.name).collect();
//! assert_eq!(canaries, ["a"]);
//! # Ok::<(), shimwright_api::ManifestError>(())
//! ```

pub mod fleet;
pub mod installer;
