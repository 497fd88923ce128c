//! What a proof must show, and whether it has, going by what the host has observed.
//!
//! An [`Agenda`] says what is to be proven. Each handler becomes a [`ProofSubject`], which is proven
//! with a [`pod`] or, where none can run, with a container to the [`side`]. [`kernel`] judges the
//! modules and the sysctls.

mod ability;
mod agenda;
pub mod binary;
mod depth;
pub mod kernel;
pub mod memory_limit;
pub mod pod;
pub mod side;
mod subject;
#[cfg(test)]
mod tests;

pub use self::ability::{Ability, Exec};
pub use self::agenda::{Agenda, Scope, provable_runtimes};
pub use self::depth::{Depth, is_only_listed};
pub use self::subject::{ProofSubject, WithoutPod};
