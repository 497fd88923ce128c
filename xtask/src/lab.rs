//! A lab that stays up, for work by hand.

use std::ffi::OsString;
use std::process::{self, ExitCode};

use shimwright_lab::{Containerd, Lab, Lifetime, NodeSpec, Run, progress};

use crate::cargo::{Arch, Profile, target_directory};
use crate::error::{Result, at};
use crate::{image, workspace};

const NAME: &str = "manual";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Start three nodes and install the chart. Run it again to install a new build
    Up {
        /// Also start the node `vm`, under QEMU with a kernel of its own
        #[arg(long)]
        qemu: bool,
    },
    /// Stop the lab, and delete its nodes
    Down,
    /// Run kubectl against the lab
    Kubectl(Words),
    /// Run Helm against the lab
    Helm(Words),
    /// Run shimwright against the lab
    Shimwright(Words),
    /// Run a command on a node, as root
    On {
        /// n1, n2, n3 or vm
        node: String,
        #[command(flatten)]
        command: Words,
    },
    /// Put a file on the lab's web server, and print its URL and digest
    Serve {
        /// The file
        file: std::path::PathBuf,
    },
}

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Words {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, required = true)]
    words: Vec<OsString>,
}

impl Command {
    pub(crate) fn run(self) -> Result<ExitCode> {
        match self {
            Self::Up { qemu } => up(qemu)?,
            Self::Down => Lab::down(NAME)?,
            Self::Kubectl(line) => return hand_over(Lab::find(NAME)?.kubectl(&line.words)),
            Self::Helm(line) => return hand_over(Lab::find(NAME)?.helm(&line.words)),
            Self::Shimwright(line) => {
                let program = Profile::Lab.binaries(Arch::HERE)?.join("shimwright");
                return hand_over(Lab::find(NAME)?.client(&program, &line.words));
            }
            Self::On { node, command } => {
                return hand_over(Lab::find(NAME)?.node(&node)?.command(&command.words)?);
            }
            Self::Serve { file } => {
                let content = std::fs::read(&file).map_err(at(&file))?;
                let name = file.file_name().unwrap_or_default().to_string_lossy();
                let served = Lab::find(NAME)?.serve(&name, &content)?;
                println!("url: {}\ndigest: {}", served.url, served.digest);
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn up(with_qemu: bool) -> Result {
    shimwright_lab::require_root()?;
    let image = image::build(Profile::Lab, &[Arch::HERE])?;
    let lab = match Lab::find(NAME) {
        Ok(lab) => lab,
        Err(_) => Lab::up(NAME, Lifetime::Detached)?,
    };
    progress("Booting the nodes");
    let mut missing = NodeSpec::standard();
    if with_qemu {
        missing.push(NodeSpec::under_qemu("vm", Containerd::V2_1));
    }
    missing.retain(|spec| lab.node(&spec.name).is_err());
    lab.add_nodes(missing)?;
    progress("Installing the chart");
    lab.install_chart(&workspace::chart(), &image)?;
    let example = target_directory()?.join("crun.yaml");
    let manifest = serde_saphyr::to_string(&lab.crun_runtime()?)?;
    std::fs::write(&example, manifest).map_err(at(&example))?;
    progress(format_args!("Up. Try: cargo xtask lab kubectl apply -f {}", example.display()));
    Ok(())
}

/// Runs a command on this terminal, and returns the command's exit code.
fn hand_over(mut command: process::Command) -> Result<ExitCode> {
    let code = command.start()?.wait().ok().and_then(|status| status.code());
    Ok(code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}
