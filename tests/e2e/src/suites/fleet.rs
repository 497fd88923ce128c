//! One bad node or object, and the rest of the fleet.

crate::harness::tests! {}
