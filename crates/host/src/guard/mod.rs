//! The guard, which undoes a change when its installer dies. It runs on the node and not in a pod,
//! because no pod can start while CRI is down.
//!
//! A waiting process undoes the change as soon as its installer is gone or stuck, and a boot-time
//! service does the same after a power cut. Both are a copy of the installer.

pub(crate) mod heartbeat;
pub(crate) mod install;
pub(crate) mod waiting;
