//! A runtime's own commands, before it comes and after it has gone.

use shimwright_api::{Hook, Name, Payload};
use shimwright_node_plan::Action;
use shimwright_node_plan::garbage::needs_hook_after_undo;
use shimwright_node_plan::logs::Effect;
use shimwright_node_plan::pre_install::{PreInstall, pre_install};

use super::state::Transaction;
use crate::interface::error::Error;
use crate::observe::facts::has_systemd_cgroup;
use crate::store::checksums::take_checksums;
use crate::sys::on_node::run_on_node;

pub(super) async fn run_pre_install(
    transaction: &mut Transaction<'_>,
    name: &Name,
    payload: &Payload,
    action: Action,
) -> Result<(), Error> {
    let node = transaction.node;
    let (hook, owes_post_uninstall) =
        match pre_install(&transaction.record, name, payload, action, node.is_live()) {
            PreInstall::Skip => return Ok(()),
            PreInstall::Postpone => {
                tracing::warn!(
                    runtime = name.as_str(),
                    "nothing runs in this root, so preInstall waits for an apply on the node"
                );
                transaction.record.unhooked.insert(name.clone());
                return transaction.save();
            }
            PreInstall::Run { hook, owes_post_uninstall } => (hook, owes_post_uninstall),
        };
    if owes_post_uninstall {
        transaction.record.leftovers.insert(name.clone(), payload.clone());
        transaction.save()?;
    }
    run_hook(transaction, "preInstall", hook, name, payload).await?;
    // The hook may have set a file's mode, which a repair must not take back.
    take_checksums(node, &node.place(&transaction.record, name, payload)?.own_directory()).await?;
    transaction.record.unhooked.remove(name);
    transaction.save()
}

/// Runs the `postUninstall` hook that the record owes, if any. With the daemon down or the root at
/// rest, the hook is dropped. That is the way out of a hook that can never succeed.
pub(super) async fn run_post_uninstall(
    transaction: &mut Transaction<'_>,
    name: &Name,
) -> Result<(), Error> {
    let Some(payload) = transaction.record.leftovers.get(name) else { return Ok(()) };
    match &payload.hooks.post_uninstall {
        Some(hook) if transaction.node.is_live() => {
            run_hook(transaction, "postUninstall", hook, name, payload).await?
        }
        _ => tracing::warn!(runtime = name.as_str(), "postUninstall is not run offline"),
    }
    transaction.record.leftovers.remove(name);
    transaction.save()
}

/// Has `postUninstall` take back what the one-shot services of an undone first install have done. If
/// that fails, a removal still owes the hook.
pub(super) async fn clean_up_after_undo(transaction: &mut Transaction<'_>, name: &Name) {
    let is_owed = transaction.record.leftovers.get(name).is_some_and(needs_hook_after_undo);
    if !is_owed || transaction.node.has_unconfirmed_change() {
        return;
    }
    if let Err(error) = run_post_uninstall(transaction, name).await {
        tracing::warn!(%error, "could not clean up after the install that was undone");
    }
}

async fn run_hook(
    transaction: &Transaction<'_>,
    kind: &'static str,
    hook: &Hook,
    name: &Name,
    payload: &Payload,
) -> Result<(), Error> {
    let node = transaction.node;
    tracing::info!(runtime = name.as_str(), hook = kind, "running");
    let mut placement = node.place(&transaction.record, name, payload)?;
    let engine = transaction.daemon.as_ref().map(|daemon| &daemon.engine);
    placement.variables.systemd_cgroup = has_systemd_cgroup(node, engine).await?;
    let program = placement.program(&hook.command, &hook.env);
    node.transcript.note(name, format!("running the {kind} hook, {}", program.path));
    node.transcript.change_effect(name, Effect::after_hook);
    let Err(failure) = run_on_node(&program, &node.root, &[], hook.timeout()).await else {
        return Ok(());
    };
    Err(Error::Hook(kind, failure.of_command(program.path.as_str()).into()))
}
