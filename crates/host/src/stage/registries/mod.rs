//! Reads how this node pulls images: its mirrors, CA certificates, credentials and proxy.

pub(crate) mod certificates;
pub(crate) mod containerd;
pub(crate) mod crio;
pub(crate) mod logins;
pub(crate) mod network;
pub(crate) mod providers;
pub(crate) mod pulls;
pub(crate) mod repository;
#[cfg(test)]
mod tests;
