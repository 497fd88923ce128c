//! What the installer lets go of while it has nothing to do.

use std::time::Duration;

use shimwright_host::Host;
use tokio::time::sleep;

/// How long nothing must happen before the installer is at rest. The pauses within a change are
/// shorter.
const QUIET: Duration = Duration::from_secs(2);
/// How much longer it takes until no further change is likely to follow. By then the kernel has
/// written the downloads to disk, idle threads have ended, and idle connections have closed.
const LONG_QUIET: Duration = Duration::from_secs(100);

/// Gives memory back as the quiet lasts, and never ends. Drop it as soon as anything happens.
pub(crate) async fn rest(host: &Host, on_rest: &impl Fn()) {
    sleep(QUIET).await;
    on_rest();
    sleep(LONG_QUIET).await;
    host.release_page_cache();
    on_rest();
    std::future::pending().await
}
