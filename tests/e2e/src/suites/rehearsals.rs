//! Healthy nodes whose config needs what a rehearsal lacks.

crate::harness::tests! {}
