//! Artifacts, good and hostile, from a file, a server and a registry.
#![cfg(test)]

mod downloads;
mod fixtures;
mod images;
mod server;
mod unpacking;
