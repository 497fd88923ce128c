//! Gives a node that has runtimes of ours, and has lost its record, a record again.

use shimwright_node_plan::Change;
use shimwright_node_plan::paths::RECORD;
use shimwright_node_plan::record::{Record, salvaged};

use super::state::Transaction;
use crate::interface::error::Error;
use crate::observe::daemon::at_rest::guess_engine;
use crate::observe::daemon::find::find_daemon;
use crate::observe::salvage::{command_drop_in, salvaged_record, unrecorded_runtimes};

/// Makes the record from what is on the node, if need be, before `change` is planned.
pub(super) async fn salvage_record(
    transaction: &mut Transaction<'_>,
    change: &Change,
) -> Result<(), Error> {
    if transaction.record == Record::default() && !unrecorded_runtimes(transaction.node).is_empty()
    {
        make_record(transaction, change).await?;
    }
    if let Change::Install(name, payload) = change
        && transaction.record.runtimes.values().any(salvaged::is_salvaged)
    {
        salvaged::reunite(&mut transaction.record.runtimes, name, payload);
        transaction.save()?;
    }
    Ok(())
}

async fn make_record(transaction: &mut Transaction<'_>, change: &Change) -> Result<(), Error> {
    let node = transaction.node;
    if let Some(drop_in) = command_drop_in(node)? {
        return match change {
            // Applying the manifest makes the record anew, with the daemon's own command.
            Change::Install(..) => Ok(()),
            Change::Remove(_) => Err(Error::RecordLostWithDropIn(drop_in)),
        };
    }
    let engine = if node.is_live() {
        find_daemon(node, &transaction.record).await?.engine
    } else {
        guess_engine(node, &transaction.record)?
    };
    tracing::warn!("{RECORD} was lost; making it anew from what is on the node");
    transaction.record = salvaged_record(node, Some(engine))?;
    transaction.save()
}
