//! The parts of a [`Footprint`](crate::Footprint), for a caller that stores it in a format of its own.

pub use crate::edit::adoption::Displaced;
pub use crate::edit::footprint::{Carrier, Scaffolding};
pub use crate::edit::settings::Setting;
pub use crate::plugin::Plugin;
pub use crate::text::surgery::Cut;
