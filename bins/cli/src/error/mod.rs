//! Why a command failed, and its exit status.

mod command;
mod history;

pub(crate) use command::{Cause, Error, Exit};
pub(crate) use history::HistoryError;
