//! What a runtime's status says of its upcoming kernels.

use std::cmp::Reverse;

use crate::fleet::state::upcoming::{Progress, Upcoming};
use crate::fleet::status::reason::ConditionReason;

#[derive(Debug, Clone)]
pub(super) struct UpcomingSummary {
    /// The progress of the kernel that is worst off.
    pub(super) progress: Progress,
    /// What there is to say of each kernel, the worst off first.
    pub(super) message: String,
}

impl UpcomingSummary {
    /// Sums up the runtime's upcoming kernels. Gives `None` if it has none.
    pub(super) fn of(upcoming: &[Upcoming<'_>]) -> Option<Self> {
        let mut all = Vec::from_iter(upcoming);
        all.sort_by_key(|kernel| Reverse(kernel.progress));
        let messages = Vec::from_iter(all.iter().map(|kernel| kernel.message.as_str()));
        Some(Self { progress: all.first()?.progress, message: messages.join("\n") })
    }

    pub(super) fn reason(&self) -> ConditionReason {
        match self.progress {
            Progress::Checked => ConditionReason::Checked,
            Progress::Pending => ConditionReason::Pending,
            Progress::Failed => ConditionReason::Failed,
        }
    }
}
