//! Takes a plan's steps on the live node, and undoes them.

pub(crate) mod dependents;
pub(crate) mod executor;
pub(crate) mod inherit;
pub(crate) mod layers;
pub(crate) mod lazy_images;
pub(crate) mod modules;
pub(crate) mod reload;
pub(crate) mod restart;
pub(crate) mod services;
pub(crate) mod sweep;
