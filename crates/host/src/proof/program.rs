//! What a handler runs, and so what a probe can do under it.

use std::fs::File;
use std::io::{self, Read};

use aho_corasick::AhoCorasick;
use camino::{Utf8Path, Utf8PathBuf};
use shimwright_cri::LoadedHandler;
use toml::Value;

use crate::root::Root;

const CHUNK: u64 = 1 << 20;
/// containerd's own shim, which need not be read.
const RUNC_SHIM: &str = "containerd-shim-runc-v2";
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

/// What a handler runs. Each path is absolute, or a name that the daemon looks up.
#[derive(Debug, PartialEq)]
pub(crate) enum Program {
    Shim(Utf8PathBuf),
    OciRuntime(Utf8PathBuf),
}

/// What a probe can do under a handler.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Ability {
    /// Run a Linux program, and another beside it.
    Exec,
    /// Run a Linux program. The runtime has no exec by design.
    StartOnly,
    /// Run a WebAssembly module. No such runtime has an exec.
    Module,
}

impl Program {
    pub(super) fn of_containerd(handler: &LoadedHandler) -> Self {
        if let Some(binary) = handler.options["BinaryName"].as_str().filter(|name| !name.is_empty())
        {
            return Self::OciRuntime(binary.into());
        }
        let kind = handler.runtime_type.as_str();
        Self::Shim(match Vec::from_iter(kind.rsplit('.'))[..] {
            _ if !handler.runtime_path.is_empty() => handler.runtime_path.as_str().into(),
            [version, name, ..] if !kind.contains('/') => {
                format!("containerd-shim-{name}-{version}").into()
            }
            _ => kind.into(),
        })
    }

    /// `table` is the handler's in CRI-O's config.
    pub(super) fn of_crio(name: &str, table: &Value) -> Self {
        let text = |key: &str| table.get(key)?.as_str().filter(|text| !text.is_empty());
        let path = text("runtime_path").unwrap_or(name).into();
        if text("runtime_type") == Some("vm") { Self::Shim(path) } else { Self::OciRuntime(path) }
    }

    pub(crate) fn ability(&self, root: &Root) -> Ability {
        match self {
            // crun takes its handler from the name that it is called by.
            Self::OciRuntime(path) => match path.file_name() {
                Some("crun-wasm") => Ability::Module,
                Some("krun") => Ability::StartOnly,
                _ => Ability::Exec,
            },
            Self::Shim(path) if path == RUNC_SHIM => Ability::Exec,
            Self::Shim(path) => open(root, path)
                .and_then(|file| ability_of_shim(path, file))
                .unwrap_or(Ability::Exec),
        }
    }
}

/// A shim may have any name, so it is told by what its file holds. A script leads to another
/// program, which its own path or its text names.
fn ability_of_shim(path: &Utf8Path, mut file: impl Read) -> io::Result<Ability> {
    let finder = AhoCorasick::new(RUNWASI.iter().chain(&APPLICATION_HOSTS));
    let finder = finder.map_err(io::Error::other)?;
    let mut chunk = Vec::new();
    (&mut file).take(CHUNK).read_to_end(&mut chunk)?;
    if !chunk.starts_with(&ELF) {
        chunk.splice(..0, path.file_name().unwrap_or_default().bytes());
    }
    let mut ability = Ability::Exec;
    // The crate's own search of a stream goes byte by byte, and a shim has tens of megabytes.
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
    fn a_shim_is_found_as_containerd_finds_it() {
        let program = |runtime_type: &str, runtime_path: &str| {
            let (runtime_type, runtime_path) = (runtime_type.to_owned(), runtime_path.to_owned());
            let handler = LoadedHandler { runtime_type, runtime_path, ..LoadedHandler::default() };
            Program::of_containerd(&handler)
        };
        let shim = |path: &str| Program::Shim(path.into());
        assert_eq!(program("io.containerd.kata-qemu.v2", ""), shim("containerd-shim-kata-qemu-v2"));
        assert_eq!(program("io.containerd.kata.v2", "/opt/shim"), shim("/opt/shim"));
        assert_eq!(program("/opt/kata.4/shim", ""), shim("/opt/kata.4/shim"));
    }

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
