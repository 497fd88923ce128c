//! What a caller is told while a copy runs.

use crate::digest::Digest;

/// A download or an upload that is about to begin.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Transfer {
    /// Which way the bytes go.
    pub direction: Direction,
    /// The digest of the layer or the file.
    pub digest: Digest,
    /// How many bytes there are, if that is known beforehand.
    pub size: Option<u64>,
}

/// Which way the bytes of a [`Transfer`] go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// From the original to this machine.
    Download,
    /// From this machine to the registry.
    Upload,
}

/// Is told now and then how many bytes of one [`Transfer`] are done, and is dropped at its end.
pub type Meter = Box<dyn Fn(u64)>;
