//! Progress, cancellation and the transaction's own thread.

use std::sync::mpsc;

use serde_json::json;
use shimwright_host::{CancellationToken, Change, ChangeResult, Error, Progress};

use crate::{Scratch, apply};

const NOTE: &str = "/opt/shimwright/notes/current/note";

/// A runtime of one file, which needs no daemon.
fn note(content: &str) -> [Change; 1] {
    let payload = json!({"files": [{"path": "note", "content": content}]});
    [Change::Install("notes".parse().unwrap(), serde_json::from_value(payload).unwrap())]
}

async fn with_old_note() -> Scratch {
    let scratch = Scratch::new();
    apply(&scratch.host, &note("old")).await.unwrap();
    scratch
}

/// Applies a new note, and cancels when `moment` is reported. Gives all that was reported.
async fn upgrade(scratch: &Scratch, moment: Option<Progress>) -> (ChangeResult, Vec<Progress>) {
    let cancel = CancellationToken::new();
    let cancels = cancel.clone();
    let (sender, reported) = mpsc::channel();
    let on_progress = move |progress: Progress| {
        if Some(&progress) == moment.as_ref() {
            cancels.cancel();
        }
        sender.send(progress).unwrap();
    };
    let result =
        scratch.host.apply_with(&note("new"), on_progress, &cancel).await.unwrap().remove(0);
    (result, reported.try_iter().collect())
}

fn staging() -> Progress {
    Progress::Staging("notes".parse().unwrap())
}

#[tokio::test]
async fn each_stage_is_reported_in_order() {
    let (result, reported) = upgrade(&with_old_note().await, None).await;
    assert!(matches!(result, ChangeResult::Done(_)), "{result:?}");
    assert_eq!(
        reported,
        [
            staging(),
            Progress::Rehearsing,
            Progress::Switching,
            Progress::Proving,
            Progress::Sweeping
        ]
    );
}

#[tokio::test]
async fn a_change_that_is_cancelled_before_its_proof_leaves_the_node_as_it_was() {
    for moment in [staging(), Progress::Rehearsing, Progress::Switching] {
        let scratch = with_old_note().await;
        let before = scratch.files();
        let (result, _) = upgrade(&scratch, Some(moment)).await;
        assert!(matches!(result, ChangeResult::Failed(Error::Cancelled)), "{result:?}");
        assert_eq!(scratch.read(NOTE), "old");
        assert_eq!(scratch.files(), before);
    }
}

#[tokio::test]
async fn a_change_whose_proof_has_begun_is_finished() {
    let scratch = with_old_note().await;
    let (result, _) = upgrade(&scratch, Some(Progress::Proving)).await;
    assert!(matches!(result, ChangeResult::Done(_)), "{result:?}");
    assert_eq!(scratch.read(NOTE), "new");
}

/// The transaction is held in mid-change. On the caller's one thread, that would be a deadlock.
#[tokio::test]
async fn the_caller_runs_beside_a_transaction_and_dropping_its_future_undoes_it() {
    let scratch = with_old_note().await;
    let before = scratch.files();
    let is_switching = CancellationToken::new();
    let tells = is_switching.clone();
    let (release, released) = mpsc::channel::<()>();
    let hold = move |progress: Progress| {
        if progress == Progress::Switching {
            tells.cancel();
            released.recv().unwrap();
        }
    };
    let cancel = CancellationToken::new();
    let ended = is_switching
        .run_until_cancelled(scratch.host.apply_with(&note("new"), hold, &cancel))
        .await;
    assert!(ended.is_none() && !cancel.is_cancelled());
    release.send(()).unwrap();
    // It gets the node's lock only once the first transaction has ended.
    scratch.host.recover().await.unwrap();
    assert_eq!(scratch.read(NOTE), "old");
    assert_eq!(scratch.files(), before);
}
