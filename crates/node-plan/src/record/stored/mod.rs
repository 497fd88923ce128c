//! The stored forms of other crates' types.
//!
//! A field of such a type is marked `#[serde(with = "stored")]`, so that a change to the type cannot
//! change what is on a node. Each conversion names every field and variant, so a new one does not
//! compile until it has a stored form. Validated strings, such as a `Name`, are stored as they are.
//!
//! An `Option` that is marked so also needs `default`, or serde refuses a file that leaves it out.

mod api;
mod daemon;
mod footprint;
mod form;

pub use self::form::{Stored, deserialize, serialize};
