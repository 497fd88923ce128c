//! What an attempt that has failed has left of its change, and how a message says so.

use shimwright_api::Reason;

/// How far an attempt at a change has got.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effect {
    /// Nothing that pods use was changed.
    #[default]
    Untouched,
    /// Only a hook has run.
    HookRan,
    /// The change was made, and undone.
    Undone,
    /// The change was made and undone. A hook has run too, and nothing undoes that.
    UndoneButForHook,
    /// A change stands, whole or in part. The error says what is left to do.
    Changed,
}

impl Effect {
    /// The effect once a hook has been started.
    #[must_use]
    pub fn after_hook(self) -> Self {
        match self {
            Self::Untouched | Self::HookRan => Self::HookRan,
            Self::Undone | Self::UndoneButForHook => Self::UndoneButForHook,
            Self::Changed => Self::Changed,
        }
    }

    /// The effect once a change has been made and undone.
    #[must_use]
    pub fn after_undo(self) -> Self {
        match self {
            Self::Untouched | Self::Undone => Self::Undone,
            Self::HookRan | Self::UndoneButForHook => Self::UndoneButForHook,
            Self::Changed => Self::Changed,
        }
    }

    /// The `cause` of a failure, and then what that has meant for the node.
    pub fn explain(self, reason: Reason, cause: &str) -> String {
        // These are waits, refusals, or failures whose own message says how the node was left.
        let needs_no_more = matches!(
            reason,
            Reason::Drifted
                | Reason::PodsRunning
                | Reason::RateLimited
                | Reason::RequirementUnmet
                | Reason::RestartNeeded
                | Reason::RestoreFailed
                | Reason::Unsupported
        );
        let sentence = match self {
            _ if needs_no_more => return cause.to_owned(),
            Self::Changed => return cause.to_owned(),
            Self::Untouched => "In this attempt nothing was changed that pods use",
            Self::HookRan => "In this attempt nothing was changed, except by the hook",
            Self::Undone => "The change was undone, with no pod stopped",
            Self::UndoneButForHook => {
                "The change was undone, with no pod stopped, but what the hook did stays"
            }
        };
        format!("{}. {sentence}", cause.trim_end_matches('.'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_says_whether_its_change_was_never_made_or_undone() {
        let explain = |effect: Effect| effect.explain(Reason::ProofFailed, "no pod starts.");
        assert_eq!(
            explain(Effect::Untouched),
            "no pod starts. In this attempt nothing was changed that pods use"
        );
        assert_eq!(
            explain(Effect::Untouched.after_undo()),
            "no pod starts. The change was undone, with no pod stopped"
        );
        assert!(explain(Effect::Untouched.after_hook().after_undo()).ends_with("hook did stays"));
    }

    #[test]
    fn a_node_that_was_left_changed_is_never_called_untouched() {
        assert_eq!(Effect::Changed.after_hook().explain(Reason::HookFailed, "why"), "why");
        // An earlier installer's change may be the one that cannot be undone.
        assert_eq!(Effect::Untouched.explain(Reason::RestoreFailed, "why"), "why");
    }
}
