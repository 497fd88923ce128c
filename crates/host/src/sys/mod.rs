//! The node's system, one thing to a file: its files, processes, sockets, systemd and kernel.

pub(crate) mod bundle;
pub(crate) mod cgroups;
pub(crate) mod daemon_log;
pub(crate) mod ended;
pub(crate) mod host_file;
pub(crate) mod isolated_daemon;
pub(crate) mod keeper;
pub(crate) mod kernel;
pub(crate) mod lock;
pub(crate) mod log_file;
pub(crate) mod loopback;
pub(crate) mod manager;
pub(crate) mod memory_limit;
pub(crate) mod namespaces;
pub(crate) mod network;
pub(crate) mod on_node;
pub(crate) mod page_cache;
pub(crate) mod process;
pub(crate) mod root;
mod rtnetlink;
pub(crate) mod selinux;
pub(crate) mod socket;
pub(crate) mod strays;
pub(crate) mod swap;
pub(crate) mod systemd;
pub(crate) mod unit_log;
pub(crate) mod vfio;
