//! The operator and the installers, run against a simulated cluster.
