//! Measures the node's disks, and finds the kubelet that watches them.

pub(crate) mod kubelet;
pub(crate) mod reserve;
