//! Repairs and new orders, beside downloads and within the budget.

crate::harness::tests! {}
