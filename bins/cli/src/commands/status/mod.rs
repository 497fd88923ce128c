//! `status`: how far rollouts have got, once or live.

mod command;
mod reasons;
mod screen;
pub(crate) mod view;

pub(crate) use command::{once, watch};
