//! Downloads that fail, crawl or do not fit.

crate::harness::tests! {}
