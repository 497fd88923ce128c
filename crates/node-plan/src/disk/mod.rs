//! How much of a disk must stay free, so that what we write never gets a pod evicted.

mod reserve;
mod thresholds;

pub use self::reserve::{KubeletProcess, reserve_for};
pub use self::thresholds::Space;
