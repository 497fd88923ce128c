//! Decides how a node's container runtimes are changed, and in which order. No I/O.
//!
//! [`plan`] takes the node's [`Record`](record::Record), the [`Facts`](facts::Facts) that were
//! observed, a read-only view of the node's files and the wanted [`Change`]s. It gives a
//! [`NodePlan`]: the steps to take, the checks that must pass first, and the next record. A dry
//! run, an install, the search for drift and a repair are four uses of that one function.
//! [`sequence`] says in which order the steps are taken, and undone.
//!
//! ```
//! use shimwright_node_plan::facts::{Facts, Machine};
//! use shimwright_node_plan::files::MemoryFiles;
//! use shimwright_node_plan::record::{Engine, Record};
//! use shimwright_node_plan::{Change, plan};
//!
//! let manifest = shimwright_api::parse_manifests(
//!     "{apiVersion: shimwright.dev/v1alpha1, kind: NodeRuntime, metadata: {name: crun},
//!       spec: {classes: [{name: crun, ociRuntime: {path: /usr/bin/crun}}]}}",
//! )?
//! .remove(0);
//! let mut facts = Facts::new(Machine::new(shimwright_api::Arch::Amd64, "6.1.0"));
//! facts.engine = Some(Engine::Containerd {
//!     release: shimwright_containerd_config::Release::new(2, 1),
//!     config: "/etc/containerd/config.toml".into(),
//!     generator: None,
//! });
//! let install = Change::Install(manifest.name, manifest.payload);
//! let plan = plan(&Record::default(), &facts, &MemoryFiles::default(), &[&install])?;
//! assert_eq!(plan.swaps().next().unwrap().path(), "/etc/containerd/config.toml");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod arguments;
pub mod arming;
pub mod artifact_history;
pub mod attempts;
pub mod blocker;
pub mod boot_files;
mod builder;
pub mod cause;
mod change;
pub mod check;
pub mod defaults;
pub mod demands;
pub mod discovery;
pub mod disk;
pub mod distribution;
pub mod dry_run;
pub mod eligibility;
mod engine;
pub mod facts;
mod feature;
pub mod file_state;
pub mod files;
pub mod forecast;
pub mod garbage;
pub mod growth;
mod holders;
pub mod inherited;
pub mod kata_config;
pub mod kubelet_root;
pub mod launch;
pub mod launcher;
pub mod layers;
pub mod lazy_images;
pub mod logs;
pub mod mirrors;
pub mod modules;
pub mod needs;
mod node_plan;
pub mod observer;
pub mod paths;
pub mod placement;
mod planner;
pub mod pre_install;
pub mod preflight;
pub mod program;
pub mod proof;
pub mod record;
pub mod redaction;
mod refusal;
pub mod rehearsal;
pub mod required_files;
pub mod restart;
pub mod restart_wait;
pub mod salvage;
pub mod selinux;
pub mod sequence;
pub mod services;
mod start_up;
pub mod trial;
pub mod unedit;
pub mod units;
pub mod variables;
pub mod way_back;
pub mod workload;

pub use change::{Action, Change};
pub use engine::has_systemd_cgroup_in_config;
pub use node_plan::{ConfigEdit, CrioSettingsChange, NodePlan, RehearsalInput};
pub use planner::plan;
pub use refusal::{Refusal, Unreadable};
