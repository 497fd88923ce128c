//! What we wrote, once the record, the release or the installer is another.

crate::harness::tests! {}
