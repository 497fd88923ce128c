//! Prints containerd's config with a handler for crun added. No file is written.
//!
//! `cargo run --example add_handler -- /etc/containerd/config.toml`

use std::collections::BTreeMap;

use shimwright_containerd_config::{Config, Footprint, Handler, Release, Wanted};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("give the path of a config.toml")?;
    // A config with imports needs those files here too, or your own `Files`.
    let files = BTreeMap::from([(path.clone().into(), std::fs::read_to_string(&path)?)]);
    let config = Config::load(path.as_str().into(), Release::new(2, 1), &files)?;

    let wanted = Wanted::of(&[Handler::oci_runtime("crun", "/usr/bin/crun")]);
    let edit = config.edit(&Footprint::default(), &wanted)?;
    for change in &edit.changes {
        println!("# {}\n{}", change.path, change.after.as_deref().unwrap_or_default());
    }

    // Keep the footprint: it is all that taking the handler out again needs.
    let undone = edit.config.edit(&edit.footprint, &Wanted::default())?;
    eprintln!(
        "{} file(s) to change, and {} to change back",
        edit.changes.len(),
        undone.changes.len()
    );
    Ok(())
}
