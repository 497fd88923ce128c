//! The writes that the API server has refused.

/// By runtime, why the API server last refused one of its RuntimeClasses.
pub(crate) type Refusals = std::collections::BTreeMap<shimwright_api::Name, String>;
