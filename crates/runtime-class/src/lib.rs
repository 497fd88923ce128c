//! Plans the writes that turn the RuntimeClasses of a cluster into the wanted ones. No I/O.
//!
//! A class is tracked by a label and not an owner reference, so that the garbage collector never
//! deletes one under running pods. A class without that label is left alone, unless the spec adopts
//! it.
//!
//! ```
//! use shimwright_runtime_class::{Write, plan, render};
//!
//! let manifest = shimwright_api::parse_manifests(
//!     "{apiVersion: shimwright.dev/v1alpha1, kind: NodeRuntime, metadata: {name: kata},
//!       spec: {classes: [{name: kata-qemu, aliases: [kata], existing: {}}]}}",
//! )?
//! .remove(0);
//! let class = &manifest.spec.classes[0];
//! let wanted = render(&manifest.name, &manifest.spec, class, class.handler());
//!
//! assert!(matches!(plan(&manifest.name, &wanted, &[], &[])[..], [Write::Create(_), Write::Create(_)]));
//! assert!(plan(&manifest.name, &wanted, &wanted, &[]).is_empty());
//! # Ok::<(), shimwright_api::ManifestError>(())
//! ```

mod plan;
mod render;

pub use plan::{Write, owner, plan};
pub use render::{closed, for_probes, render};
