//! What a caller says about reaching a server: image names, credentials, proxies and mirrors.

pub(crate) mod keyring;
pub(crate) mod location;
pub(crate) mod network;
