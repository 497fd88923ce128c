//! Where Shimwright keeps things on a node.

/// Holds the record and the journal. The lock on the node is a lock on this directory.
pub const STATE_DIRECTORY: &str = "/var/lib/shimwright";
/// The [`Record`](crate::record::Record).
pub const RECORD: &str = "/var/lib/shimwright/record.json";
/// The [`Journal`](crate::record::Journal).
pub const JOURNAL: &str = "/var/lib/shimwright/journal.json";
/// In a runtime's directory, the link to its live revision. The daemon's config names the link, so
/// a new revision needs no restart.
pub const CURRENT: &str = "current";
/// In a revision's directory, its [`Inventory`](crate::record::Inventory).
pub const INVENTORY: &str = ".shimwright-inventory.json";
/// In the install root, the folder of the guard's program.
pub const TOOLS: &str = ".bin";
/// The folder of systemd's units.
pub const UNITS: &str = "/etc/systemd/system";
/// In a revision's directory, the folder of its handlers' [launchers](crate::launcher).
pub const LAUNCHERS: &str = ".shimwright-launchers";
/// The note of the network interfaces that a change of modules has destroyed, until they work again.
/// A reboot clears it.
pub const OWED_INTERFACES: &str = "/run/shimwright-interfaces.json";
