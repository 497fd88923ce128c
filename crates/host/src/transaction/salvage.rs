//! Gives a node that has runtimes of ours, and has lost its record, a record again.

use shimwright_node_plan::Change;
use shimwright_node_plan::paths::RECORD;
use shimwright_node_plan::record::{Record, salvaged};
use shimwright_node_plan::salvage::lost_settings;

use super::state::Transaction;
use crate::interface::error::Error;
use crate::observe::daemon::at_rest::guess_engine;
use crate::observe::daemon::find::find_daemon;
use crate::observe::salvage::{command_drop_in, salvaged_record, unrecorded_runtimes};

/// Makes the record from what is on the node, if need be, before `change` is planned. Gives a
/// warning for all that the change cannot put back.
pub(super) async fn salvage_record(
    transaction: &mut Transaction<'_>,
    change: &Change,
) -> Result<Vec<String>, Error> {
    if transaction.record == Record::default() && !unrecorded_runtimes(transaction.node).is_empty()
    {
        make_record(transaction, change).await?;
    }
    let warnings = lost_settings::warnings(&transaction.record, change);
    if transaction.record.runtimes.values().any(salvaged::is_salvaged) {
        let mut runtimes = transaction.record.runtimes.clone();
        if let Change::Install(name, payload) = change {
            salvaged::reunite(&mut runtimes, name, payload);
        }
        lost_settings::reunite(&mut runtimes, change)?;
        transaction.record.runtimes = runtimes;
        transaction.save()?;
    }
    Ok(warnings)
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
