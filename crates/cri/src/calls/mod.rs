//! The calls, as methods of `Client`, in one file for each thing that they act on.

pub(crate) mod container;
pub(crate) mod containerd;
pub(crate) mod crio;
mod daemon;
mod images;
mod sandboxes;
pub(crate) mod stored_images;
mod tasks;
