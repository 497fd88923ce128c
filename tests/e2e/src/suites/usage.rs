//! Which pods keep a runtime's files on a node.

crate::harness::tests! {}
