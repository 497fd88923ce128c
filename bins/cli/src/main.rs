//! The `shimwright` command.

mod args;
mod catalog;
mod cluster;
mod commands;
mod error;
mod manifests;
mod output;
mod yaml;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::args::{Args, Command};
use crate::cluster::Cluster;
use crate::commands::{
    control, doctor, history, import, init, logs, mirror, nodes, pin, plan, promote, rollback,
    status, upgrade, validate,
};
use crate::error::{Error, Exit};
use crate::manifests::digests::DigestFinder;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let exit = run(Args::parse()).await.unwrap_or_else(|error| error.report());
    ExitCode::from(exit as u8)
}

async fn run(Args { command, output, cluster: flags }: Args) -> Result<Exit, Error> {
    let cluster = || Cluster::connect(&flags);
    match command {
        Command::Init { name: None, .. } => output::print(&init::List::new(), output)?,
        Command::Init { name: Some(name), version, offline, downloads } => {
            let finder = if offline { None } else { Some(DigestFinder::new(&downloads, &flags)?) };
            init::run(&name, version.as_deref(), finder, output).await?;
        }
        Command::Pin { files, check, update, downloads } => {
            let finder = DigestFinder::new(&downloads, &flags)?;
            if check {
                return pin::check(&files, finder, output).await;
            }
            let scope = if update { pin::Scope::All } else { pin::Scope::Missing };
            pin::write(&files, scope, finder, output).await?;
        }
        Command::Upgrade { files, version, runtime, downloads } => {
            let finder = DigestFinder::new(&downloads, &flags)?;
            upgrade::run(&files, version.as_deref(), runtime.as_ref(), finder, output).await?;
        }
        Command::Validate { files } => return validate::run(&files, output),
        Command::Import { files, offline, downloads } => {
            let finder = if offline { None } else { Some(DigestFinder::new(&downloads, &flags)?) };
            import::run(&files, finder, output).await?;
        }
        Command::Plan { files, diff } => {
            let manifests = manifests::read(&files)?;
            return plan::run(&cluster().await?, &manifests, &diff, output).await;
        }
        Command::Status { name, watch: false, .. } => {
            return status::once(&cluster().await?, name.as_ref(), output).await;
        }
        Command::Status { name, timeout, .. } => {
            return status::watch(&cluster().await?, name.as_ref(), timeout, output).await;
        }
        Command::Nodes { name, all } => {
            nodes::run(&cluster().await?, name.as_ref(), all, output).await?
        }
        Command::History { name, revision } => {
            history::run(&cluster().await?, &name, revision.as_deref(), output).await?
        }
        Command::Rollback { name, to } => {
            rollback::run(&cluster().await?, name, to.as_deref(), output).await?
        }
        Command::Logs { name, node } => {
            return logs::run(&cluster().await?, name, node, output).await;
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
        Command::Promote { name } => return promote::run(&cluster().await?, name, output).await,
        Command::Doctor => return doctor::run(&cluster().await?, output).await,
        Command::Mirror { files, mirror, downloads } => {
            let finder = DigestFinder::new(&downloads, &flags)?;
            return mirror::run(&files, mirror, finder, output).await;
        }
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "shimwright", &mut script);
            output::write(&String::from_utf8_lossy(&script))?;
        }
    }
    Ok(Exit::Success)
}
