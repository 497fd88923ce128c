//! The revision before the installed one, which stays on the node.

use shimwright_api::{Payload, Reason};
use shimwright_host::Change;

use crate::downloads::{PROGRAM, name, served, whole};
use crate::{Scratch, apply};

const SECOND: &str = "#!/bin/sh\n# The second.\n";
const TOOL: &str = "/opt/shimwright/tool/current/tool";

async fn install(scratch: &Scratch, payload: &Payload) -> Result<(), shimwright_host::Error> {
    apply(&scratch.host, &[Change::Install(name(), payload.clone())]).await
}

/// A node that has gone from `first` to a second revision.
async fn upgraded_from(first: &Payload) -> Scratch {
    let scratch = Scratch::new();
    install(&scratch, first).await.unwrap();
    install(&scratch, &served(SECOND, vec![whole(SECOND)])).await.unwrap();
    scratch
}

#[tokio::test]
async fn going_back_asks_no_server_even_after_a_failed_upgrade_and_a_removal_leaves_nothing() {
    // The server answers once, and is then gone.
    let first = served(PROGRAM, vec![whole(PROGRAM)]);
    let scratch = upgraded_from(&first).await;
    let broken = served("another", vec![whole(SECOND)]);
    assert_eq!(install(&scratch, &broken).await.unwrap_err().reason(), Reason::DigestMismatch);

    scratch.host.download(&name(), &first).await.unwrap();
    scratch.host.fetch(&Change::Install(name(), first.clone())).await.unwrap();
    install(&scratch, &first).await.unwrap();
    assert_eq!(scratch.read(TOOL), PROGRAM);

    apply(&scratch.host, &[Change::Remove(name())]).await.unwrap();
    assert!(scratch.files().iter().all(|path| !path.contains("/tool")), "{:?}", scratch.files());
}

#[tokio::test]
async fn a_kept_revision_that_was_damaged_is_downloaded_again() {
    let first = served(PROGRAM, vec![whole(PROGRAM), whole(PROGRAM)]);
    let scratch = upgraded_from(&first).await;
    let kept = format!("/opt/shimwright/tool/{}/tool", first.revision());
    assert_eq!(scratch.read(&kept), PROGRAM);
    scratch.write(&kept, &"#".repeat(PROGRAM.len()));
    install(&scratch, &first).await.unwrap();
    assert_eq!(scratch.read(TOOL), PROGRAM);
}
