//! What the commands print, and how.

pub(crate) mod progress;
pub(crate) mod table;
mod text;

pub(crate) use text::{
    counted, json, nodes, note, print, render, sanitize, some_of, versioned, write, write_row,
    yaml, yaml_stream,
};
