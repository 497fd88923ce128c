//! The labels that pods select, and how new pods are kept off a node.

crate::harness::tests! {}
