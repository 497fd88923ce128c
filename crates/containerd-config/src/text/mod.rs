//! One file's text, and edits to it that leave every other byte as it is.
//!
//! Printing a parsed document again would change its line ends, its final newline and the spelling
//! of repeated keys. So the parser is only asked where things are, and the text is spliced. Each
//! result is then parsed again and compared with the original.

pub(crate) mod file;
pub(crate) mod lines;
pub(crate) mod render;
pub(crate) mod spans;
pub(crate) mod surgery;
pub(crate) mod template;
pub(crate) mod values;
