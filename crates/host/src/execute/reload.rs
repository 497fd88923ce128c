//! Reloads systemd, only where [`is_reload_needed`] says that it must be.

use shimwright_node_plan::record::Journal;
use shimwright_node_plan::sequence::Direction;

use crate::check::reload::is_reload_needed;
use crate::interface::error::Error;
use crate::sys::root::Root;
use crate::sys::systemd::client::Systemd;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reload {
    Done,
    NotNeeded,
}

/// Has systemd see the units as a journal's swaps have left them. An undo at boot needs this too,
/// because systemd has read its units by then.
pub(super) async fn reload_if_needed(
    root: &Root,
    journal: &Journal,
    direction: Direction,
) -> Result<Reload, Error> {
    let swaps = Vec::from_iter(journal.swaps());
    if !is_reload_needed(root, &swaps, direction).await? {
        return Ok(Reload::NotNeeded);
    }
    tracing::info!("reloading systemd");
    Systemd::connect(root).await?.reload().await?;
    Ok(Reload::Done)
}
