//! Artifacts, good and hostile, from a file, a server and a registry.
#![cfg(test)]

mod credentials;
mod downloads;
mod fixtures;
mod images;
mod packages;
mod server;
mod tls;
mod unpacking;
