//! The `shimwright` command.

mod args;
mod catalog;
mod cluster;
mod control;
mod digests;
mod doctor;
mod error;
mod manifests;
mod objects;
mod output;
mod pin;
mod plan;
mod status;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::args::{Args, Command};
use crate::cluster::Cluster;
use crate::digests::DigestFinder;
use crate::error::{Error, Exit};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let exit = run(Args::parse()).await.unwrap_or_else(|error| error.report());
    ExitCode::from(exit as u8)
}

async fn run(Args { command, output, cluster: flags }: Args) -> Result<Exit, Error> {
    let cluster = || Cluster::connect(&flags);
    match command {
        Command::Init { name: None, .. } => output::print(&catalog::List::new(), output)?,
        Command::Init { name: Some(name), version, offline, downloads } => {
            let finder = if offline { None } else { Some(DigestFinder::new(&downloads, &flags)?) };
            manifests::init(&name, version.as_deref(), finder, output).await?;
        }
        Command::Pin { file, downloads } => {
            manifests::pin(&file.path, DigestFinder::new(&downloads, &flags)?, output).await?
        }
        Command::Import { file, offline, downloads } => {
            let finder = if offline { None } else { Some(DigestFinder::new(&downloads, &flags)?) };
            manifests::import(&file.path, finder, output).await?;
        }
        Command::Plan { file } => {
            let manifests = manifests::read(&file.path)?;
            return plan::run(&cluster().await?, &manifests, output).await;
        }
        Command::Status { name, watch: false, .. } => {
            return status::once(&cluster().await?, name.as_ref(), output).await;
        }
        Command::Status { name, timeout, .. } => {
            return status::watch(&cluster().await?, name.as_ref(), timeout, output).await;
        }
        Command::Retry { name } => {
            output::print(&control::retry(&cluster().await?, name).await?, output)?
        }
        Command::Pause { name } => {
            output::print(&control::set_paused(&cluster().await?, name, true).await?, output)?
        }
        Command::Resume { name } => {
            output::print(&control::set_paused(&cluster().await?, name, false).await?, output)?
        }
        Command::Doctor => return doctor::run(&cluster().await?, output).await,
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "shimwright", &mut script);
            output::write(&String::from_utf8_lossy(&script))?;
        }
    }
    Ok(Exit::Success)
}
