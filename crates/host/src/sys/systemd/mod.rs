//! systemd, over its private socket.

pub(crate) mod client;
pub(crate) mod wire;
