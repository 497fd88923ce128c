//! What a restart of the daemon brings with it.

crate::harness::tests! {}
