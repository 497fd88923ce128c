//! Runs Cargo.

use std::path::{Path, PathBuf};
use std::process::Command;

use shimwright_lab::Run;

use crate::error::Result;
use crate::workspace;

/// How the static binaries are built.
#[derive(Clone, Copy)]
pub(crate) enum Profile {
    /// Optimized, for a release or a benchmark.
    Release,
    /// Quick to build, and shared with the tests.
    Lab,
}

/// The architecture that the static binaries are built for.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Arch {
    Amd64,
    Arm64,
    Ppc64le,
    S390x,
}

impl Arch {
    pub(crate) const HERE: Self = if cfg!(target_arch = "aarch64") {
        Self::Arm64
    } else if cfg!(target_arch = "powerpc64") {
        Self::Ppc64le
    } else if cfg!(target_arch = "s390x") {
        Self::S390x
    } else {
        Self::Amd64
    };

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
            Self::Ppc64le => "ppc64le",
            Self::S390x => "s390x",
        }
    }

    /// The names of `arches`, with commas between them.
    pub(crate) fn list(arches: &[Self]) -> String {
        Vec::from_iter(arches.iter().map(|arch| arch.name())).join(",")
    }

    /// The name that Rust's targets and Debian's cross compilers start with.
    fn cpu(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
            Self::Ppc64le => "powerpc64le",
            Self::S390x => "s390x",
        }
    }

    pub(crate) fn target(self) -> String {
        format!("{}-unknown-linux-gnu", self.cpu())
    }

    /// The user-mode QEMU that runs this architecture's programs.
    pub(crate) fn emulator(self) -> &'static str {
        match self {
            Self::Amd64 => "qemu-x86_64",
            Self::Arm64 => "qemu-aarch64",
            Self::Ppc64le => "qemu-ppc64le",
            Self::S390x => "qemu-s390x",
        }
    }

    /// The gcc that links for this architecture. `None` for the machine's own.
    pub(crate) fn cross_compiler(self) -> Option<String> {
        (self != Self::HERE).then(|| format!("{}-linux-gnu-gcc", self.cpu()))
    }
}

impl Profile {
    fn name(self) -> &'static str {
        match self {
            Self::Release => "release",
            Self::Lab => "lab",
        }
    }

    /// A Cargo command that links statically. Naming the target keeps the linker flags off build
    /// scripts.
    pub(crate) fn cargo(self, arch: Arch, args: &[&str]) -> Command {
        let target = arch.target();
        let flags = format!("target.{target}.rustflags=['-C', 'target-feature=+crt-static']");
        let mut command = cargo(args);
        // Either variable would silently replace the flags above.
        command.env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS");
        command.args(["--locked", "--profile", self.name(), "--target", &target]);
        command.args(["--config", &flags]);
        if let Some(gcc) = arch.cross_compiler() {
            command.args(["--config", &format!("target.{target}.linker='{gcc}'")]);
        }
        command
    }

    /// Like [`Self::cargo`] for this machine, but in the workspace at `source`, with the programs going
    /// to `target`. The build shares the work tree's build directory, to reuse its compiled
    /// dependencies.
    pub(crate) fn cargo_in(self, source: &Path, target: &Path, args: &[&str]) -> Result<Command> {
        let mut command = self.cargo(Arch::HERE, args);
        command.current_dir(source).env("CARGO_TARGET_DIR", target);
        command.env("CARGO_BUILD_BUILD_DIR", build_directory()?);
        Ok(command)
    }

    /// Builds the programs of these packages, and returns the directory that holds them.
    pub(crate) fn build(self, arch: Arch, packages: &[&str]) -> Result<PathBuf> {
        let mut cargo = self.cargo(arch, &["build", "--bins"]);
        match self {
            Self::Release => cargo.args(packages.iter().flat_map(|name| ["--package", name])),
            // With a test among the targets, dependencies get the features that the tests give
            // them, and are built once for both.
            Self::Lab => cargo.args(["--workspace", "--test", "cli"]),
        };
        cargo.show()?;
        self.binaries(arch)
    }

    pub(crate) fn binaries(self, arch: Arch) -> Result<PathBuf> {
        Ok(self.binaries_in(&target_directory()?, arch))
    }

    pub(crate) fn binaries_in(self, target_directory: &Path, arch: Arch) -> PathBuf {
        target_directory.join(arch.target()).join(self.name())
    }
}

pub(crate) fn cargo(args: &[&str]) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    command.current_dir(workspace::root()).args(args);
    // `cargo run` sets these variables for xtask. Passing them on would make some build scripts run
    // again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

/// Keeps the crates of another checkout, whose members are those of `source`, from being taken for
/// the work tree's in a shared build directory. Cargo tells a workspace's crates apart by their
/// relative paths, which checkouts share, and by their profiles. So each checkout needs a number of
/// `codegen_units` of its own.
pub(crate) fn keep_apart(cargo: &mut Command, source: &Path, codegen_units: u8) -> Result {
    for package in metadata(source)?.packages {
        let profile = format!("--config=profile.lab.package.{}", package.name);
        cargo.arg(format!("{profile}.codegen-units={codegen_units}"));
        cargo.arg(format!("{profile}.incremental=false"));
    }
    Ok(())
}

/// What Cargo says of a workspace.
#[derive(serde::Deserialize)]
pub(crate) struct Metadata {
    target_directory: PathBuf,
    build_directory: PathBuf,
    /// The workspace's members.
    pub(crate) packages: Vec<Package>,
}

#[derive(serde::Deserialize)]
pub(crate) struct Package {
    pub(crate) name: String,
    /// The registries that the package may be published to. `None` allows any.
    publish: Option<Vec<String>>,
}

impl Package {
    /// Whether the manifest has `publish = false`.
    pub(crate) fn is_private(&self) -> bool {
        self.publish.as_ref().is_some_and(Vec::is_empty)
    }
}

pub(crate) fn metadata(directory: &Path) -> Result<Metadata> {
    let mut cargo = cargo(&["metadata", "--format-version=1", "--no-deps"]);
    Ok(serde_json::from_str(&cargo.current_dir(directory).read()?)?)
}

/// The directory that Cargo puts the programs in.
pub(crate) fn target_directory() -> Result<PathBuf> {
    Ok(metadata(workspace::root())?.target_directory)
}

/// The directory that Cargo puts compiled crates in. This is the target directory, unless the
/// user's config moves it.
fn build_directory() -> Result<PathBuf> {
    Ok(metadata(workspace::root())?.build_directory)
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn an_architecture_has_one_name_in_the_flag_the_image_and_the_api() {
        for arch in Arch::value_variants() {
            assert_eq!(arch.to_possible_value().unwrap().get_name(), arch.name());
            let in_api: shimwright_api::Arch = arch.name().parse().unwrap();
            assert_eq!(in_api.to_string(), arch.name());
        }
        assert_eq!(Arch::HERE.name(), shimwright_image::ARCHITECTURE);
        assert_eq!(Arch::HERE.name(), shimwright_api::Arch::current().unwrap().to_string());
    }
}
