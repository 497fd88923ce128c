//! A config and its imports, read as one release of containerd reads them.

pub(crate) mod cri_settings;
pub(crate) mod defaults;
pub(crate) mod layout;
mod load;
pub(crate) mod model;
