//! Fetches Debian's packages of several suites, without touching the machine's own apt sources.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::error::{At, LabError, Result};
use crate::files;
use crate::process::{Run, is_installed, progress};

/// The programs that run on the machine itself, and their packages.
const TOOLS: [(&str, &str); 8] = [
    ("bzip2", "bzip2"),
    ("curl", "curl"),
    ("ip", "iproute2"),
    ("mmdebstrap", "mmdebstrap"),
    ("mount", "mount"),
    ("openssl", "openssl"),
    ("skopeo", "skopeo"),
    ("zstd", "zstd"),
];

/// The nodes' suite: Debian 13, whose crun runs WebAssembly through libwasmedge.
pub(super) const NODE_SUITE: &str = "trixie";

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub(super) fn install_tools() -> Result {
    let missing = TOOLS.iter().filter(|(program, _)| !is_installed(program));
    install(&Vec::from_iter(missing.map(|(_, package)| *package)))
}

/// Installs on this machine those of `packages` that are missing.
pub(super) fn install_packages(packages: &[&str]) -> Result {
    let is_missing = |package: &&str| {
        let mut query = Command::new("dpkg-query");
        query.args(["--show", "--showformat=${db:Status-Status}", package]);
        !query.read().is_ok_and(|status| status == "installed")
    };
    install(&Vec::from_iter(packages.iter().copied().filter(is_missing)))
}

fn install(missing: &[&str]) -> Result {
    if missing.is_empty() {
        return Ok(());
    }
    progress(format_args!("Installing {}", missing.join(", ")));
    apt_get().arg("update").run()?;
    // The keyring is upgraded too, because an old one does not know the keys of newer suites.
    (apt_get().args(["install", "--yes", "--no-install-recommends"]))
        .args(["ca-certificates", "debian-archive-keyring"])
        .args(missing)
        .run()
}

fn apt_get() -> Command {
    let mut command = Command::new("apt-get");
    command.env("DEBIAN_FRONTEND", "noninteractive");
    command.args(["-qq", "-o", "Acquire::Retries=3", "-o", "DPkg::Lock::Timeout=300"]);
    command
}

fn mirror() -> Result<String> {
    if let Ok(mirror) = std::env::var("SHIMWRIGHT_LAB_MIRROR") {
        return Ok(mirror);
    }
    let known = (apt_get().args(["indextargets", "--no-release-info"]))
        .args(["--format", "$(REPO_URI)"])
        .read()?;
    let is_main = |uri: &&str| uri.ends_with("/debian/") || uri.ends_with("/debian.list/");
    known.lines().find(is_main).map(str::to_owned).ok_or(LabError::NoMirror)
}

pub(super) fn bootstrap(suite: &str, packages: &str, to: &Path) -> Result {
    // mmdebstrap gets a mount namespace of its own, so that an interrupted run leaves nothing
    // mounted.
    Command::new("unshare")
        .args(["--mount", "mmdebstrap", "--quiet", "--variant=essential"])
        .args(["--aptopt=Acquire::Retries \"3\"", "--include", packages, suite])
        .arg(to)
        .arg(mirror()?)
        .run()
}

/// Package lists and downloads, in a directory for each suite.
pub(super) struct Archive {
    dir: PathBuf,
}

impl Archive {
    pub(super) fn new(dir: PathBuf) -> Self {
        Self { dir }
    }

    pub(super) fn unpack(&self, suite: &str, packages: &[&str], to: &Path) -> Result {
        self.update("deb", suite)?;
        self.apt(suite).arg("download").args(packages).run()?;
        packages.iter().try_for_each(|package| extract(&self.downloaded(suite, package)?, to))
    }

    pub(super) fn unpack_with_dependencies(
        &self,
        suite: &str,
        packages: &[&str],
        to: &Path,
    ) -> Result {
        self.update("deb", suite)?;
        let archives = self.dir.join(suite).join("archives");
        files::make_dir(&archives.join("partial"))?;
        let options = ["install", "--yes", "--download-only", "--no-install-recommends"];
        self.apt(suite).args(options).args(packages).run()?;
        ending_in(&archives, ".deb")?.iter().try_for_each(|package| extract(package, to))
    }

    /// Unpacks a source package as it was released upstream, without Debian's patches.
    pub(super) fn unpack_source(&self, suite: &str, package: &str, to: &Path) -> Result {
        self.update("deb-src", suite)?;
        self.apt(suite).args(["source", "--download-only", package]).run()?;
        let dir = self.dir.join(suite);
        let archive = ending_in(&dir, ".orig.tar.gz")?.pop().ok_or(std::io::ErrorKind::NotFound);
        files::make_dir(to)?;
        let mut tar = Command::new("tar");
        tar.current_dir(to).args(["--strip-components=1", "-xf"]);
        tar.arg(archive.at("find the source of", dir.join(package))?).run()
    }

    /// Reads a suite's list of binary packages (`deb`) or of sources (`deb-src`).
    fn update(&self, kind: &str, suite: &str) -> Result {
        let dir = self.dir.join(suite);
        let source = format!("{kind} [signed-by={KEYRING}] {} {suite} main\n", mirror()?);
        files::write(&dir.join("sources.list"), source)?;
        files::make_dir(&dir.join("lists/partial"))?;
        self.apt(suite).args(["update", "--error-on=any"]).run()
    }

    /// An apt-get command that acts as if the machine had only this suite, and nothing installed.
    fn apt(&self, suite: &str) -> Command {
        let dir = self.dir.join(suite);
        let mut command = apt_get();
        let places = [
            ("Dir::Etc::sourcelist", dir.join("sources.list")),
            ("Dir::Etc::sourceparts", "/dev/null".into()),
            ("Dir::State::lists", dir.join("lists")),
            ("Dir::State::status", "/dev/null".into()),
            ("Dir::Cache", dir.clone()),
        ];
        for (option, path) in places {
            command.arg("-o").arg(format!("{option}={}", path.display()));
        }
        command.args(["-o", "APT::Sandbox::User=root"]).current_dir(&dir);
        command
    }

    /// A field of a package that was unpacked.
    pub(super) fn field(&self, suite: &str, package: &str, field: &str) -> Result<String> {
        Command::new("dpkg-deb")
            .arg("--field")
            .arg(self.downloaded(suite, package)?)
            .arg(field)
            .read()
    }

    fn downloaded(&self, suite: &str, package: &str) -> Result<PathBuf> {
        let dir = self.dir.join(suite);
        let prefix = format!("{package}_");
        (dir.read_dir().at("list", &dir)?.flatten())
            .find(|entry| entry.file_name().to_string_lossy().starts_with(&prefix))
            .map(|entry| entry.path())
            .ok_or(std::io::ErrorKind::NotFound)
            .at("find", dir.join(package))
    }
}

fn extract(package: &Path, to: &Path) -> Result {
    Command::new("dpkg-deb").arg("-x").arg(package).arg(to).run()
}

fn ending_in(dir: &Path, end: &str) -> Result<Vec<PathBuf>> {
    let paths = dir.read_dir().at("list", dir)?.flatten().map(|entry| entry.path());
    Ok(paths.filter(|path| path.to_string_lossy().ends_with(end)).collect())
}
