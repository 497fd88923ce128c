//! Artifacts, good and hostile, from a file, a server and a registry.
#![cfg(test)]

mod downloads;
mod fixtures;
mod images;
mod logins;
mod server;
mod unpacking;
