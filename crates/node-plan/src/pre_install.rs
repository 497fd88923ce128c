//! Decides whether a change runs its runtime's `preInstall` hook.

use shimwright_api::{Hook, Name, Payload};

use crate::change::Action;
use crate::record::Record;

/// What a change does about `preInstall`.
#[derive(Debug, PartialEq)]
pub enum PreInstall<'a> {
    /// The payload has no such hook, or it has run for this revision already.
    Skip,
    /// Nothing runs in the root, so the hook waits for an apply on the running node.
    Postpone,
    /// The hook runs now.
    Run {
        /// The hook.
        hook: &'a Hook,
        /// Whether the record must first note that a removal owes `postUninstall`. What the hook does
        /// stays even if a first install fails, and nothing else would show that it has run.
        owes_post_uninstall: bool,
    },
}

/// What to do about the hook of `payload`, whose change comes to `action` on this node.
pub fn pre_install<'a>(
    record: &Record,
    name: &Name,
    payload: &'a Payload,
    action: Action,
    is_live: bool,
) -> PreInstall<'a> {
    let Some(hook) = &payload.hooks.pre_install else { return PreInstall::Skip };
    if action == Action::Keep && !record.unhooked.contains(name) {
        return PreInstall::Skip;
    }
    if !is_live {
        return PreInstall::Postpone;
    }
    let owes_post_uninstall = action == Action::Install && payload.hooks.post_uninstall.is_some();
    PreInstall::Run { hook, owes_post_uninstall }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_hook_runs_once_for_each_revision_and_only_on_a_live_node() {
        let hooks =
            json!({"preInstall": {"command": ["/a"]}, "postUninstall": {"command": ["/b"]}});
        let payload: Payload = serde_json::from_value(json!({"hooks": hooks})).unwrap();
        let name: Name = "a".parse().unwrap();
        let hook = payload.hooks.pre_install.as_ref().unwrap();
        let run = |owes_post_uninstall: bool| PreInstall::Run { hook, owes_post_uninstall };
        let mut record = Record::default();
        assert_eq!(pre_install(&record, &name, &payload, Action::Install, true), run(true));
        assert_eq!(pre_install(&record, &name, &payload, Action::Upgrade, true), run(false));
        assert_eq!(pre_install(&record, &name, &payload, Action::Keep, true), PreInstall::Skip);
        assert_eq!(
            pre_install(&record, &name, &payload, Action::Install, false),
            PreInstall::Postpone
        );
        record.unhooked.insert(name.clone());
        assert_eq!(pre_install(&record, &name, &payload, Action::Keep, true), run(false));
    }
}
