//! A stand-in for CRI-O, which Debian lacks. The stand-in loads its config and answers as CRI-O
//! does, and has the node's containerd run its containers.
//!
//! The stand-in shares no code with Shimwright, so that a mistake in Shimwright is not repeated
//! here.

mod config;
mod conmon;
mod engine;
mod error;
mod release;
mod sandboxes;
mod server;
mod wire;

use std::path::PathBuf;

use clap::Parser;

use crate::error::Result;
use crate::release::version;

#[derive(Parser)]
#[command(name = "crio version", version = version())]
struct Args {
    #[arg(long, short, default_value = "/etc/crio/crio.conf")]
    config: PathBuf,
    #[arg(long, short = 'd', default_value = "/etc/crio/crio.conf.d")]
    config_dir: PathBuf,
    /// Prints the merged config
    #[arg(value_parser = ["config"])]
    command: Option<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    let mut config = config::load(&args.config, &args.config_dir)?;
    config::ensure_devices_exist(&config)?;
    if args.command.is_some() {
        print!("{config}");
        return Ok(());
    }
    let handlers = config::load_handlers(&mut config)?;
    let engine = engine::Engine::with_handlers(&handlers)?;
    server::Server { version: version(), config, handlers, engine }.serve().await
}
