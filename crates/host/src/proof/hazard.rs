//! Which runtimes must not get the probe sandbox. No I/O.
//!
//! The probe is on the node's network. Kata's Rust shim, and gVisor under CRI-O, take over the
//! interfaces of the namespace that they are given, and no undo brings those back.

use camino::Utf8PathBuf;
use shimwright_cri::LoadedHandler;
use toml::Value;

/// A part of what Kata's Rust shim prints for `--version`.
const KATA_RUST_SHIM: &str = "containerd shim (Rust)";
/// The Go module that every program of gVisor's is built from.
const GVISOR: &str = "gvisor.dev/gvisor";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Engine {
    Containerd,
    Crio,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Role {
    Shim,
    OciRuntime,
}

/// What a handler runs.
#[derive(Debug, PartialEq)]
pub(super) struct Program {
    pub(super) role: Role,
    /// Absolute, or a name that the daemon looks up.
    pub(super) path: Utf8PathBuf,
}

/// What decides whether a program may be probed.
#[derive(Debug, PartialEq)]
pub(super) enum Rule {
    Always,
    Never,
    /// Unless it is a binary with one of `marks`. A script, or a program that is not found, may
    /// lead to any other, so there one of `names` in its text or its path is enough.
    Unless {
        marks: &'static [&'static str],
        names: &'static [&'static str],
    },
}

impl Program {
    pub(super) fn of_containerd(handler: &LoadedHandler) -> Self {
        let kind = handler.runtime_type.as_str();
        let path = match Vec::from_iter(kind.rsplit('.'))[..] {
            _ if !handler.runtime_path.is_empty() => handler.runtime_path.clone(),
            [version, name, ..] if !kind.contains('/') => {
                format!("containerd-shim-{name}-{version}")
            }
            _ => kind.to_owned(),
        };
        Self { role: Role::Shim, path: path.into() }
    }

    /// `table` is the handler's in CRI-O's config.
    pub(super) fn of_crio(name: &str, table: &Value) -> Self {
        let text = |key: &str| table.get(key)?.as_str().filter(|text| !text.is_empty());
        let role = if text("runtime_type") == Some("vm") { Role::Shim } else { Role::OciRuntime };
        Self { role, path: text("runtime_path").unwrap_or(name).into() }
    }

    /// containerd names no network namespace to the runtime, and only Kata's Rust shim then takes
    /// the one that it runs in. CRI-O names the node's outright.
    pub(super) fn rule(&self, engine: Engine) -> Rule {
        match (engine, self.role) {
            (Engine::Containerd, Role::OciRuntime) => Rule::Always,
            (Engine::Containerd, Role::Shim) => {
                Rule::Unless { marks: &[KATA_RUST_SHIM], names: &["kata"] }
            }
            (Engine::Crio, Role::OciRuntime) => {
                Rule::Unless { marks: &[GVISOR], names: &["gvisor", "runsc"] }
            }
            (Engine::Crio, Role::Shim) => Rule::Never,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shim_is_found_as_containerd_finds_it() {
        let path = |runtime_type: &str, runtime_path: &str| {
            let (runtime_type, runtime_path) = (runtime_type.to_owned(), runtime_path.to_owned());
            let handler = LoadedHandler { runtime_type, runtime_path, ..LoadedHandler::default() };
            Program::of_containerd(&handler).path
        };
        assert_eq!(path("io.containerd.kata-qemu.v2", ""), "containerd-shim-kata-qemu-v2");
        assert_eq!(path("io.containerd.kata.v2", "/opt/shim"), "/opt/shim");
        assert_eq!(path("/opt/kata.4/shim", ""), "/opt/kata.4/shim");
    }

    #[test]
    fn no_shim_is_probed_under_crio() {
        let program =
            |table: &str| Program::of_crio("runsc", &Value::Table(table.parse().unwrap()));
        assert_eq!(program("runtime_type = 'vm'").rule(Engine::Crio), Rule::Never);
        assert_eq!(program(""), Program { role: Role::OciRuntime, path: "runsc".into() });
    }
}
