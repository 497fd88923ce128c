//! Finds the daemon from its CRI socket: its binary, its config and its service.

pub(crate) mod at_rest;
pub(crate) mod find;
pub(crate) mod running;
pub(crate) mod service;
