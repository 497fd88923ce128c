//! `cargo xtask picture`: draws the README's picture from what real commands print in a lab.

use std::path::{Path, PathBuf};

use serde_json::json;
use shimwright_lab::{Lab, Lifetime, Node, NodeSpec, progress};

use crate::cargo::{Arch, Profile};
use crate::error::{Error, Result, at};
use crate::{image, workspace};

const PICTURE: &str = "docs/start/at-work.svg";
/// The terminal's width. A wider picture would be scaled down until it is hard to read.
const COLUMNS: usize = 110;
/// The broken crun asks for the second library in place of the first, as a build for another
/// distribution might. The two names must have one length.
const LIBRARY: &str = "libseccomp.so.2";
const MISSING_LIBRARY: &str = "libseccomp.so.3";
/// The exit codes of `shimwright status`.
const READY: i32 = 0;
const STALLED: i32 = 4;

pub(crate) fn draw() -> Result {
    shimwright_lab::require_root()?;
    let image = image::build(Profile::Lab, &[Arch::HERE])?;
    let lab = Lab::up("picture", Lifetime::Attached)?;
    progress("Booting three nodes, and installing the chart");
    let nodes = lab.add_nodes(NodeSpec::standard())?;
    lab.install_chart(&workspace::chart(), &image)?;

    let folder = tempfile::tempdir().map_err(at(&std::env::temp_dir()))?;
    let crun = lab.crun()?;
    let version = version_of(&crun, &nodes[0])?;
    write_manifest(&lab, &folder.path().join("crun.yaml"), &version, &crun)?;
    let bad_version = format!("{version}-broken");
    write_manifest(&lab, &folder.path().join("broken.yaml"), &bad_version, &broken(crun)?)?;

    let mut terminal = Terminal {
        lab: &lab,
        programs: Profile::Lab.binaries(Arch::HERE)?,
        folder: folder.path(),
        screen: String::new(),
    };
    terminal.show("kubectl apply -f crun.yaml", 0)?;
    terminal.show_final_status(READY)?;
    terminal.show("kubectl apply -f broken.yaml", 0)?;
    terminal.show_final_status(STALLED)?;
    terminal.show("shimwright rollback crun", 0)?;
    terminal.wait_for_rollout(READY)?;
    terminal.show("shimwright nodes crun", 0)?;

    // The default palette's red is too dark to read on black.
    let style = anstyle_svg::Term::new().palette(anstyle_svg::WIN10_CONSOLE);
    let picture = workspace::root().join(PICTURE);
    let svg = style.render_svg(&wrap(terminal.screen.trim_end(), COLUMNS));
    std::fs::write(&picture, svg).map_err(at(&picture))?;
    progress(format_args!("Wrote {PICTURE}"));
    Ok(())
}

/// Asks crun for its version. That is done on a node, since this machine may lack its libraries.
fn version_of(crun: &[u8], node: &Node<'_>) -> Result<String> {
    node.write("/root/crun", crun)?;
    node.run(&["chmod", "+x", "/root/crun"])?;
    let printed = node.run(&["/root/crun", "--version"])?;
    Ok(printed.lines().next().unwrap_or_default().trim_start_matches("crun version ").to_owned())
}

/// A copy of crun that the node's loader cannot start.
fn broken(mut crun: Vec<u8>) -> Result<Vec<u8>> {
    let found = crun.windows(LIBRARY.len()).position(|bytes| bytes == LIBRARY.as_bytes());
    let start = found.ok_or(Error::PictureLibrary(LIBRARY))?;
    crun[start..start + LIBRARY.len()].copy_from_slice(MISSING_LIBRARY.as_bytes());
    Ok(crun)
}

fn write_manifest(lab: &Lab, path: &Path, version: &str, program: &[u8]) -> Result {
    let served = lab.serve(&format!("crun-{version}"), program)?;
    let mut runtime = lab.crun_runtime()?;
    runtime["spec"]["version"] = json!(version);
    runtime["spec"]["artifacts"][0]["url"] = json!(served.url);
    runtime["spec"]["artifacts"][0]["digest"] = json!(served.digest);
    std::fs::write(path, runtime.to_string()).map_err(at(path))
}

struct Terminal<'a> {
    lab: &'a Lab,
    /// The directory that has the `shimwright` command.
    programs: PathBuf,
    folder: &'a Path,
    /// The commands that were shown, and their output with its colours.
    screen: String,
}

impl Terminal<'_> {
    /// Runs a command that must end with `code`, and returns what it printed.
    fn run(&self, command: &str, code: i32) -> Result<String> {
        let mut bash = self.lab.bash(command, &self.programs);
        bash.current_dir(self.folder).env("CLICOLOR_FORCE", "1");
        let output = bash.output().map_err(at(Path::new("bash")))?;
        let printed = String::from_utf8_lossy(&output.stdout).into_owned();
        if output.status.code() != Some(code) {
            let command = command.to_owned();
            return Err(Error::PictureCommand { command, status: output.status, printed });
        }
        Ok(printed)
    }

    fn show(&mut self, command: &str, code: i32) -> Result {
        progress(command);
        let printed = self.run(command, code)?;
        self.screen += &format!("\x1b[1;97m$ {command}\x1b[0m\n{printed}\n");
        Ok(())
    }

    /// The wait stays out of the picture, since `--watch` prints each step when it has no terminal.
    fn wait_for_rollout(&self, code: i32) -> Result {
        self.run("shimwright status crun --watch --timeout 5m", code).map(drop)
    }

    fn show_final_status(&mut self, code: i32) -> Result {
        self.wait_for_rollout(code)?;
        self.show("shimwright status crun", code)
    }
}

/// Breaks lines at `columns`, as a terminal does. A colour's escape sequence takes no room.
fn wrap(text: &str, columns: usize) -> String {
    let mut wrapped = String::new();
    let mut column = 0;
    let mut is_in_escape = false;
    for character in text.chars() {
        if is_in_escape || character == '\x1b' {
            is_in_escape = !character.is_ascii_alphabetic();
        } else if character == '\n' {
            column = 0;
        } else if column == columns {
            wrapped.push('\n');
            column = 1;
        } else {
            column += 1;
        }
        wrapped.push(character);
    }
    wrapped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_break_at_the_last_column_and_colours_take_no_room() {
        assert_eq!(wrap("abc\nabcdefg", 3), "abc\nabc\ndef\ng");
        assert_eq!(wrap("a\x1b[1;31mbc\x1b[0md", 3), "a\x1b[1;31mbc\x1b[0m\nd");
    }
}
