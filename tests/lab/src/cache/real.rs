//! Real runtimes, which take minutes to build, and so are built only for the tests that ask.

use std::path::{Path, PathBuf};
use std::process::Command;

use shimwright_image::sha256;

use super::debian::{self, Archive};
use super::{Cache, gvisor};
use crate::error::Result;
use crate::files;
use crate::process::Run;

/// The directory of the built runtimes. Raise the number when a recipe changes, so that machines
/// build again.
const LAYOUT: &str = "runtimes-1";
const YOUKI: &str = "0.7.0";
const WASM_SHIM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/wasm-shim");
const WASM_SHIM_SOURCES: [&str; 3] = ["Cargo.toml", "Cargo.lock", "src/main.rs"];
const BUILD_PACKAGES: [&str; 5] =
    ["g++", "libprotobuf-dev", "libseccomp-dev", "pkg-config", "protobuf-compiler"];

/// A runtime that the lab can build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RealRuntime {
    /// Debian's `runsc`, and the shim from its source package.
    Gvisor,
    /// The lab's own shim, on runwasi's library.
    Wasm,
    /// youki, from its crate.
    Youki,
}

impl RealRuntime {
    /// The manifest of the Wasm shim, which is no member of the workspace.
    pub fn wasm_shim_manifest() -> PathBuf {
        Path::new(WASM_SHIM).join("Cargo.toml")
    }

    /// Builds the runtime unless the lab has it already, and returns the directory that holds its
    /// programs.
    ///
    /// # Errors
    ///
    /// Fails if a download or the build fails.
    pub fn programs(self) -> Result<PathBuf> {
        let cache = Cache { dir: files::home().join(LAYOUT) };
        let _lock = cache.lock()?;
        let (name, what) = match self {
            Self::Gvisor => ("gvisor".to_owned(), "gVisor"),
            Self::Wasm => (format!("wasm-{}", wasm_shim_version()?), "the Wasm shim"),
            Self::Youki => (format!("youki-{YOUKI}"), "youki"),
        };
        cache.part(&name, &format!("and building {what}"), |to| self.build(to))?;
        Ok(cache.dir.join(name).join("bin"))
    }

    fn build(self, to: &Path) -> Result {
        debian::install_packages(&BUILD_PACKAGES)?;
        // Cargo's and Go's build caches are kept, so that a rebuild after an edit of the Wasm shim
        // takes seconds.
        let builds = files::home().join("builds");
        let mut cargo = cargo_install(&builds.join("cargo"), to);
        match self {
            Self::Gvisor => {
                let work = to.join("work");
                let apt = Archive::new(work.join("apt"));
                gvisor::build(&apt, &work, &builds.join("go"), &to.join("bin"))?;
                files::remove_tree(&work)
            }
            Self::Wasm => cargo.args(["--path", WASM_SHIM]).run(),
            Self::Youki => {
                cargo.args(["youki", "--version", YOUKI, "--features=v1,v2,systemd,seccomp"]).run()
            }
        }
    }
}

/// A hash of the Wasm shim's sources, so that an edit leads to a new build.
fn wasm_shim_version() -> Result<String> {
    let mut sources = Vec::new();
    for file in WASM_SHIM_SOURCES {
        sources.extend(files::read(&Path::new(WASM_SHIM).join(file))?);
    }
    Ok(sha256(&sources).replace(':', "-"))
}

/// A `cargo install` that is unoptimized, for a quick build, but otherwise like a release. With
/// debug assertions, youki would log every step.
fn cargo_install(target: &Path, root: &Path) -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["install", "--quiet", "--locked", "--debug"]);
    cargo.arg("--target-dir").arg(target).arg("--root").arg(root);
    cargo.envs([
        ("CARGO_INCREMENTAL", "0"),
        ("CARGO_PROFILE_DEV_DEBUG", "false"),
        ("CARGO_PROFILE_DEV_DEBUG_ASSERTIONS", "false"),
        ("CARGO_PROFILE_DEV_OVERFLOW_CHECKS", "false"),
        ("CARGO_PROFILE_DEV_STRIP", "true"),
    ]);
    cargo
}
