//! Who pulls a pod's images, as Kata's installers spell it.

use std::str::FromStr;

use crate::error::Error;
use crate::source::Source;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PullType {
    /// The node pulls the images, and shares them with the guest.
    Node,
    /// The guest pulls the images itself, so that the node never sees them.
    Guest,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not guest-pull, the only pull type that can be imported")]
pub(crate) struct UnknownPullType(String);

impl PullType {
    /// Takes the pull type at `path`. Without one, the node pulls.
    pub(crate) fn take(source: &mut Source, path: &str) -> Result<Self, Error> {
        let text = source.text(path)?.unwrap_or_default();
        Self::from_str(&text).map_err(|cause| source.error(path, cause))
    }
}

impl FromStr for PullType {
    type Err = UnknownPullType;

    fn from_str(text: &str) -> Result<Self, UnknownPullType> {
        match text {
            "" | "default" => Ok(Self::Node),
            "guest-pull" => Ok(Self::Guest),
            other => Err(UnknownPullType(other.to_owned())),
        }
    }
}
