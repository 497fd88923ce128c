//! Leader election, so that only one replica writes.

pub(crate) mod lease;
pub(crate) mod readiness;
#[cfg(test)]
mod tests;
