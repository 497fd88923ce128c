//! What a probe can do under a handler, going by the program that it runs.

use std::fs::File;
use std::io;
use std::io::Read;

use aho_corasick::AhoCorasick;
use camino::Utf8Path;
use shimwright_node_plan::launch::Launch;
use shimwright_node_plan::launcher;
use shimwright_node_plan::proof::Ability;

use crate::sys::root::Root;

const CHUNK: u64 = 1 << 20;
const ELF: [u8; 4] = *b"\x7fELF";
/// The crate that every shim on runwasi is built from, as its paths and its symbols spell it.
const RUNWASI: [&str; 2] = ["containerd-shim-wasm", "containerd_shim_wasm"];
/// Shims on runwasi whose Wasm is an application of their own format, and no plain module.
const APPLICATION_HOSTS: [&str; 4] = [
    "containerd_shim_spin",
    "containerd-shim-spin",
    "containerd-shim-slight",
    "containerd-shim-wws",
];

/// What a probe can do under a handler that starts its containers by `launch`.
pub(crate) fn ability_of(root: &Root, launch: &Launch) -> Ability {
    match launch {
        Launch::Oci(runtime) => Ability::of_oci_runtime(&runtime.program),
        Launch::Gvisor { .. } => Ability::Exec,
        Launch::OtherShim { program } => read_shim(root, program),
    }
}

/// Reads the shim's file to tell. A shim that cannot be read is taken for an ordinary one.
fn read_shim(root: &Root, program: &Utf8Path) -> Ability {
    let launched = launcher::target(root, program);
    let program = launched.as_deref().unwrap_or(program);
    open(root, program).and_then(|file| ability_of_shim(program, file)).unwrap_or(Ability::Exec)
}

/// Searches a shim's file for the names of the Wasm libraries, since the file itself may have any
/// name. A script leads to another program, so its own name is searched too.
fn ability_of_shim(path: &Utf8Path, mut file: impl Read) -> io::Result<Ability> {
    let finder = AhoCorasick::new(RUNWASI.iter().chain(&APPLICATION_HOSTS));
    let finder = finder.map_err(io::Error::other)?;
    let mut chunk = Vec::new();
    (&mut file).take(CHUNK).read_to_end(&mut chunk)?;
    if !chunk.starts_with(&ELF) {
        chunk.splice(..0, path.file_name().unwrap_or_default().bytes());
    }
    let mut ability = Ability::Exec;
    // The file is searched in chunks, because `aho_corasick` searches a stream byte by byte, and a
    // shim has tens of megabytes.
    loop {
        for found in finder.find_iter(&chunk) {
            if found.pattern().as_usize() >= RUNWASI.len() {
                return Ok(Ability::StartOnly);
            }
            ability = Ability::Module;
        }
        chunk.drain(..chunk.len().saturating_sub(finder.max_pattern_len()));
        if (&mut file).take(CHUNK).read_to_end(&mut chunk)? == 0 {
            return Ok(ability);
        }
    }
}

fn open(root: &Root, program: &Utf8Path) -> io::Result<File> {
    let found = root.programs_named(program.as_str()).next().ok_or(io::ErrorKind::NotFound)?;
    File::open(root.local(&root.real(&found)?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wasm_shim_is_told_by_its_content_and_a_script_by_what_it_names() {
        let ability = |path: &str, content: &str| {
            ability_of_shim(path.into(), io::Cursor::new(content)).unwrap()
        };
        let wasmtime = "containerd-shim-wasmtime-v1";
        assert_eq!(ability("shim", "\x7fELF containerd-shim-wasm-1.0.1/src"), Ability::Module);
        assert_eq!(ability(wasmtime, "\x7fELF containerd-shim-runc-v2"), Ability::Exec);
        assert_eq!(ability(wasmtime, "#!/bin/sh\nexec /opt/shim"), Ability::Module);
        let across_chunks =
            format!("\x7fELF{}containerd-shim-wasm", " ".repeat(CHUNK as usize - 9));
        assert_eq!(ability("shim", &across_chunks), Ability::Module);
        let spin = "\x7fELF containerd_shim_wasm::sandbox containerd_shim_spin_v2::engine";
        assert_eq!(ability("shim", spin), Ability::StartOnly);
    }
}
