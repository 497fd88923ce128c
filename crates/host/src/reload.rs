//! Reloads systemd only where it is needed. With the systemd cgroup driver, a reload takes from
//! running containers the devices that a hook gave them, such as NVIDIA's GPUs.

use camino::Utf8Path;

use crate::journal::Swap;
use crate::root::Root;
use crate::service::Direction;
use crate::service::systemd::Systemd;
use crate::{Error, units};

/// Whether systemd must read its files again to see a swap.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Need<'a> {
    No,
    Yes,
    /// systemd reads a new unit at its first use, unless it still holds an earlier one of this name.
    IfHeld(&'a str),
}

pub(crate) fn need(swap: &Swap, direction: Direction) -> Need<'_> {
    // A link that enables a unit matters only at boot.
    let Swap::File { path, before, after, .. } = swap else { return Need::No };
    let Ok(unit) = path.strip_prefix(units::UNITS) else { return Need::No };
    let is_drop_in = unit.parent() != Some(Utf8Path::new(""));
    match (before, after) {
        _ if is_drop_in => Need::Yes,
        (Some(_), Some(_)) => Need::Yes,
        (None, Some(_)) if direction == Direction::Forward => Need::IfHeld(unit.as_str()),
        // A unit that goes is stopped, and one that an undo brings back is as systemd knew it.
        _ => Need::No,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reload {
    Done,
    NotNeeded,
}

/// Has systemd see the units as `swaps` have left them. It must at boot too, having read them already.
pub(crate) async fn if_needed(
    root: &Root,
    swaps: &[Swap],
    direction: Direction,
) -> Result<Reload, Error> {
    let needs = swaps.iter().map(|swap| need(swap, direction));
    for need in needs.filter(|need| *need != Need::No && Systemd::is_running(root)) {
        let mut systemd = Systemd::connect(root).await?;
        if let Need::IfHeld(unit) = need
            && !systemd.holds(unit).await
        {
            continue;
        }
        tracing::info!("reloading systemd");
        return systemd.reload().await.map(|()| Reload::Done);
    }
    Ok(Reload::NotNeeded)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::Scratch;

    fn file(name: &str, before: Option<&str>, after: Option<&str>) -> Swap {
        let (before, after) = (before.map(str::to_owned), after.map(str::to_owned));
        Swap::File { path: units::path(name), before, after, scratch: Scratch::Beside }
    }

    #[test]
    fn only_a_changed_unit_or_a_drop_in_always_needs_a_reload() {
        let new = file("a.service", None, Some("new"));
        assert_eq!(need(&new, Direction::Forward), Need::IfHeld("a.service"));
        assert_eq!(need(&new, Direction::Back), Need::No);
        for direction in [Direction::Forward, Direction::Back] {
            assert_eq!(need(&file("a.service", Some("old"), None), direction), Need::No);
            assert_eq!(need(&file("a.service", Some("old"), Some("new")), direction), Need::Yes);
            assert_eq!(need(&file("a.service.d/b.conf", None, Some("new")), direction), Need::Yes);
        }
    }
}
