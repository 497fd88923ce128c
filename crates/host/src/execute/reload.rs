//! Reloads systemd, only where [`reload_need`] says that it must be.

use shimwright_node_plan::record::Journal;
use shimwright_node_plan::sequence::{Direction, ReloadNeed, reload_need};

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
    if !Systemd::is_running(root) {
        return Ok(Reload::NotNeeded);
    }
    let needs = journal.swaps().map(|swap| reload_need(swap, direction));
    for need in needs.filter(|need| *need != ReloadNeed::No) {
        let mut systemd = Systemd::connect(root).await?;
        if let ReloadNeed::IfHeld(unit) = need
            && !systemd.holds(unit).await
        {
            continue;
        }
        tracing::info!("reloading systemd");
        return systemd.reload().await.map(|()| Reload::Done);
    }
    Ok(Reload::NotNeeded)
}
