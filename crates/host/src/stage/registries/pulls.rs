//! What the daemon's config says of one image.

use shimwright_artifact::{Keyring, Source};

/// Where the daemon would look for an image, and with which credentials.
pub(super) struct PullConfig {
    pub(super) sources: Vec<Source>,
    pub(super) logins: Keyring,
}
