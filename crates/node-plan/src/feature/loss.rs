//! How a feature describes what is lost, and what can be found again, with the record gone.
//!
//! [`crate::salvage::lost_settings`] puts the answers of all features together.

use std::fmt::Display;

use shimwright_api::{Name, Payload};
use shimwright_containerd_config::{Config, ConfigValue};

use crate::files::NodeFiles;
use crate::record::Record;
use crate::refusal::Refusal;

/// What a lost record means for one kind of change.
pub(crate) struct Loss {
    /// Warnings name the kinds in the order of this number.
    pub(crate) rank: u8,
    /// What can no longer be put back, as the warning names it: `host files`.
    pub(crate) what: &'static str,
    /// `None` if a removal has no such settings to name.
    pub(crate) found_as_wanted: Option<FoundAsWanted>,
    /// `None` if nothing on the node marks a setting of this kind as Shimwright's.
    pub(crate) ownerless: Option<&'static dyn OwnerlessSettings>,
}

/// Names the settings that the node already had as the runtime wants them when it was installed.
///
/// They count as the node's own, so a removal leaves them. But if an earlier record was lost they
/// are really Shimwright's, so the removal warns of each.
pub(crate) type FoundAsWanted = fn(&Record, &Name, &Payload) -> Vec<String>;

/// Settings that the node shows to be Shimwright's, without showing which runtime they are for. A
/// stand-in runtime holds them until a manifest claims them.
pub(crate) trait OwnerlessSettings {
    /// Adds the settings in `traces` to `stand_in`, or to a runtime of `record` that is clearly
    /// their owner.
    fn salvage(
        &self,
        traces: &Traces<'_>,
        record: &mut Record,
        stand_in: &mut Payload,
    ) -> Result<(), Refusal>;

    /// Moves the settings that `manifest` also has from `stand_in` to `owner`.
    fn move_claimed(
        &self,
        manifest: &Payload,
        stand_in: &mut Payload,
        owner: &mut Payload,
    ) -> Result<(), Refusal>;

    /// Whether `payload` has any setting of this kind.
    fn are_in(&self, payload: &Payload) -> bool;

    /// The settings of this kind in `stand_in`, as a warning names them.
    fn names(&self, stand_in: &Payload) -> Vec<String>;
}

/// Where a node with no record is searched for Shimwright's settings.
pub(crate) struct Traces<'a> {
    /// containerd's whole config.
    pub(crate) config: &'a Config,
    /// The values in that config that are marked as Shimwright's.
    pub(crate) values: &'a [ConfigValue],
    pub(crate) files: &'a dyn NodeFiles,
}

/// The refusal for settings that were found on the node, and that are not valid in a payload.
pub(crate) fn unfit(cause: impl Display) -> Refusal {
    Refusal::Unsupported(format!(
        "the record is lost, and Shimwright's settings in containerd's config do not fit in a new one ({cause}); take them out by hand"
    ))
}
