//! Two pods that live through everything that Shimwright does.

crate::harness::tests! {}
