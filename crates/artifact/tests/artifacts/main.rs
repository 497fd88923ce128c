//! Artifacts, good and hostile, from a file, a server and a registry.
#![cfg(test)]

mod copies;
mod credentials;
mod downloads;
mod fixtures;
mod images;
mod packages;
mod pings;
mod server;
mod tls;
mod unpacking;
