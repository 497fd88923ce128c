//! Containers to the side: real containers that neither the kubelet nor the node's network ever
//! sees.
//!
//! `handover` uses them to try a new OCI runtime before the switch, and `proof` to prove a handler
//! when no Pod can.
//!
//! Each container runs the installer's `probe` command from a root in memory, in an empty network
//! namespace of its own. All share one folder, so the caller must hold the node's lock.

pub(crate) mod command_line;
pub(crate) mod folder;
pub(crate) mod handover;
pub(crate) mod leftovers;
pub(crate) mod outcome;
pub(crate) mod proof;
pub(crate) mod scratch;
pub(crate) mod spec;
pub(crate) mod succession;
pub(crate) mod view;
