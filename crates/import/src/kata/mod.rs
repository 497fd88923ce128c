//! Kata, in the form that `CcRuntime`, `KataConfig` and kata-deploy's values are all converted to.

pub(crate) mod class;
pub(crate) mod flavours;
pub(crate) mod installation;
pub(crate) mod pull_type;
pub(crate) mod release;
