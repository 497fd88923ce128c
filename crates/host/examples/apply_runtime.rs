//! Builds a NodeRuntime in code and applies it to a node, with progress, and cancels at Ctrl-C.
//!
//! Run it as root, with the path of the node's root: `apply_runtime /mnt/image`.

use shimwright_api::{Class, Manifest, NodeRuntimeSpec};
use shimwright_host::{CancellationToken, Change, ChangeResult, Host, Settings};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let root = std::env::args_os().nth(1).ok_or("name the node's root")?;
    let host = Host::new(Settings::new(root))?;

    let mut spec = NodeRuntimeSpec::default();
    spec.classes.push(Class::with_oci_runtime("crun".parse()?, "/usr/bin/crun".parse()?));
    let manifest = Manifest::new("crun".parse()?, spec)?;

    let cancel = CancellationToken::new();
    let on_interrupt = cancel.clone();
    tokio::spawn(async move {
        if tokio::signal::ctrl_c().await.is_ok() {
            on_interrupt.cancel();
        }
    });

    let changes = [Change::Install(manifest.name, manifest.payload)];
    for result in host.apply_with(&changes, |progress| println!("{progress:?}"), &cancel).await? {
        match result {
            ChangeResult::Done(outcome) => println!("done: {:?}", outcome.action),
            ChangeResult::Blocked(blocker) => println!("not yet: {blocker}"),
            ChangeResult::Failed(error) => return Err(error.into()),
        }
    }
    Ok(())
}
