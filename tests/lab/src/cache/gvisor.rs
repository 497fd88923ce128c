//! gVisor. Debian packages `runsc` but not its shim, so the lab builds the shim from the source
//! package.

use std::path::Path;
use std::process::Command;

use shimwright_image::ARCHITECTURE;

use super::debian::Archive;
use crate::error::{LabError, Result};
use crate::files;
use crate::process::Run;

const SUITE: &str = "trixie";
const PACKAGES: [&str; 4] =
    ["runsc", "golang-gvisor-gvisor-dev", "golang-1.24-go", "golang-1.24-src"];
const GO_ROOT: &str = "usr/lib/go-1.24";

/// The suite whose containerd library, 1.6, is nearest to the 1.4 that the shim is written for.
const LIBRARY_SUITE: &str = "bookworm";
const LIBRARIES: [&str; 7] = [
    "golang-github-burntsushi-toml-dev",
    "golang-github-cenkalti-backoff-dev",
    "golang-github-containerd-containerd-dev",
    "golang-github-google-btree-dev",
    "golang-github-mohae-deepcopy-dev",
    "golang-golang-x-exp-dev",
    "golang-golang-x-time-dev",
];

/// The edits that fit the shim to containerd 1.6's library. Each is a file under `pkg/shim`, its
/// old text and its new text.
const EDITS: [(&str, &str, &str); 5] = [
    ("proc/init.go", "CopyConsole(ctx, console,", "CopyConsole(ctx, console, r.ID,"),
    ("proc/exec.go", "CopyConsole(ctx, console,", "CopyConsole(ctx, console, e.id,"),
    ("runsc/service_linux.go", "console.Console, stdin,", "console.Console, id, stdin,"),
    (
        "service.go",
        "id, containerdBinary, containerdAddress, containerdTTRPCAddress string) (string, error) {",
        "opts shim.StartOpts) (string, error) {\n\
         \tid, containerdBinary, containerdAddress := opts.ID, opts.ContainerdBinary, opts.Address",
    ),
    ("service.go", "shim.SetScore(", "shim.AdjustOOMScore("),
];

/// Puts `runsc` and its shim in `to`.
pub(super) fn build(apt: &Archive, work: &Path, go_cache: &Path, to: &Path) -> Result {
    let root = work.join("root");
    let source = work.join("source");
    apt.unpack_with_dependencies(LIBRARY_SUITE, &LIBRARIES, &root)?;
    apt.unpack(SUITE, &PACKAGES, &root)?;
    apt.unpack_source(SUITE, "golang-gvisor-gvisor", &source)?;
    files::copy(&root.join("usr/bin/runsc"), &to.join("runsc"))?;

    let go_path = root.join("usr/share/gocode");
    let module = go_path.join("src/gvisor.dev/gvisor");
    for folder in ["shim", "pkg/shim"] {
        Command::new("cp").arg("-a").arg(source.join(folder)).arg(module.join(folder)).run()?;
    }
    for (file, old, new) in EDITS {
        let path = module.join("pkg/shim").join(file);
        let text = files::read_text(&path)?;
        if !text.contains(old) {
            return Err(LabError::SourceMoved { path, expected: old });
        }
        files::write(&path, text.replace(old, new))?;
    }
    build_vdso(&source, &module)?;

    let go_root = root.join(GO_ROOT);
    let mut go = Command::new(go_root.join("bin/go"));
    go.current_dir(&module).envs([("GO111MODULE", "off"), ("CGO_ENABLED", "0")]);
    go.env("GOROOT", &go_root).env("GOPATH", &go_path).env("GOCACHE", go_cache);
    go.args(["build", "-trimpath", "-ldflags=-s", "-o"]).arg(to.join("containerd-shim-runsc-v1"));
    go.arg("./shim").run()
}

/// Builds gVisor's vDSO. Debian's library has an empty file in its place, which makes the shim
/// panic as it starts.
fn build_vdso(source: &Path, module: &Path) -> Result {
    let mut gcc = Command::new("gcc");
    gcc.current_dir(source).args(["-I.", "-O2", "-std=c++11", "-fPIC", "-fno-stack-protector"]);
    gcc.args(["-shared", "-nostdlib", "-Wl,-soname=linux-vdso.so.1,--hash-style=sysv,-Bsymbolic"]);
    gcc.arg(format!("-Wl,-Tvdso/vdso_{ARCHITECTURE}.lds"));
    gcc.arg("-o").arg(module.join(format!("pkg/sentry/loader/vdsodata/vdso_{ARCHITECTURE}.so")));
    gcc.args(["vdso/vdso.cc", "vdso/vdso_time.cc"]).run()
}
