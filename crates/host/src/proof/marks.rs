//! Tells a program by what its file holds, since it may have any name.

use std::fs::File;
use std::io::{self, Read, Seek};

use aho_corasick::AhoCorasick;
use camino::Utf8Path;

use super::hazard::{Engine, Program, Rule};
use crate::root::Root;

const ELF: [u8; 4] = *b"\x7fELF";

/// Whether a sandbox under `program` would leave the node's network alone.
pub(super) fn may_be_probed(root: &Root, program: &Program, engine: Engine) -> bool {
    let (marks, names) = match program.rule(engine) {
        Rule::Always => return true,
        Rule::Never => return false,
        Rule::Unless { marks, names } => (marks, names),
    };
    let path = program.path.as_str().as_bytes();
    let is_marked = || {
        let mut file = open(root, &program.path)?;
        let mut start = [0; ELF.len()];
        file.read_exact(&mut start)?;
        file.rewind()?;
        if start == ELF { holds(file, marks) } else { holds(path.chain(file), names) }
    };
    is_marked().or_else(|_| holds(path, names)).is_ok_and(|is_marked| !is_marked)
}

fn open(root: &Root, program: &Utf8Path) -> io::Result<File> {
    let found = root.programs_named(program.as_str()).next().ok_or(io::ErrorKind::NotFound)?;
    File::open(root.local(&root.real(&found)?)?)
}

fn holds(content: impl Read, words: &[&str]) -> io::Result<bool> {
    let finder = AhoCorasick::builder().ascii_case_insensitive(true).build(words);
    let finder = finder.map_err(io::Error::other)?;
    Ok(finder.stream_find_iter(content).next().transpose()?.is_some())
}
