//! The folder in which the running kernel looks for firmware first.

use std::fs::File;
use std::io::Write;

use shimwright_node_plan::modules::firmware::SEARCH_PATH;

use crate::interface::error::Error;
use crate::sys::root::{Root, failed};

/// The folder that is set, or an empty text. `None` if the kernel has no firmware loader.
pub(super) fn search_path(root: &Root) -> Result<Option<String>, Error> {
    Ok(root.text(SEARCH_PATH.into())?.map(|text| text.trim_end().to_owned()))
}

pub(super) fn set_search_path(root: &Root, path: &str) -> Result<(), Error> {
    tracing::info!(path, "setting the kernel's firmware path");
    // The kernel would keep a line's end as a part of the path, and ignores a write of no bytes.
    let text = if path.is_empty() { "\0" } else { path };
    root.local(SEARCH_PATH.into())
        .and_then(|local| File::options().write(true).open(local))
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .map_err(failed("write", SEARCH_PATH.into()))
}
