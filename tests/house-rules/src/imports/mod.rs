//! Finds import circles among the modules of each library and program.

mod graph;
mod modules;
mod paths;
mod resolve;
#[cfg(test)]
mod tests;

pub(crate) use graph::circles;
