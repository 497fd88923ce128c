//! Converts other installers' manifests to NodeRuntimes. No I/O.
//!
//! The crate reads `Shim`, `CcRuntime`, `KataConfig`, `Onload`, and kata-deploy's Helm values or
//! its DaemonSet. The values may be inside a parent chart's, a `HelmChart`, a `HelmRelease` or an
//! `Application`. A field is either carried over or named in a [`Note`].
//!
//! ```
//! let imported = shimwright_import::import(
//!     "{apiVersion: kataconfiguration.openshift.io/v1, kind: KataConfig, metadata: {name: kata},
//!       spec: {logLevel: debug, colour: red}}",
//! )?;
//! assert_eq!(imported.runtimes[0]["spec"]["runtimeLogLevel"], "debug");
//! assert!(imported.notes.iter().any(|note| note.field == "spec.colour"));
//! # Ok::<(), shimwright_import::Error>(())
//! ```

mod cc_runtime;
mod error;
mod kata;
mod kata_config;
mod kata_deploy;
mod onload;
mod shim;
mod source;
mod stream;
mod toml_keys;

pub use error::Error;
pub use source::Note;
pub use stream::{Imported, import};
