//! A runtime's own commands, before it comes and after it has gone.

use shimwright_api::{Hook, Name, Payload};

use crate::transaction::Transaction;
use crate::{Action, Error};

impl Transaction<'_> {
    pub(crate) async fn pre_install(
        &mut self,
        name: &Name,
        payload: &Payload,
        action: Action,
    ) -> Result<(), Error> {
        let is_due = action != Action::Keep || self.record.unhooked.contains(name);
        let Some(hook) = payload.hooks.pre_install.as_ref().filter(|_| is_due) else {
            return Ok(());
        };
        let root = &self.host.root;
        if self.host.socket.is_none() {
            tracing::warn!(
                runtime = name.as_str(),
                "nothing runs in this root, so preInstall waits for an apply on the node"
            );
            self.record.unhooked.insert(name.clone());
            return self.record.save(root);
        }
        // What it does stays even if the install fails, so a removal owes the other hook from now.
        if action == Action::Install && payload.hooks.post_uninstall.is_some() {
            self.record.leftovers.insert(name.clone(), payload.clone());
            self.record.save(root)?;
        }
        self.run_hook("preInstall", hook, name, payload).await?;
        // The hook may have set a file's mode, which a repair must not take back.
        self.host
            .take_checksums(&self.host.place(&self.record, name, payload)?.own_directory())
            .await?;
        self.record.unhooked.remove(name);
        self.record.save(root)
    }

    /// With the daemon down or the root at rest, the hook is dropped. That is the way out of one
    /// that can never succeed.
    pub(crate) async fn post_uninstall(&mut self, name: &Name) -> Result<(), Error> {
        let Some(payload) = self.record.leftovers.get(name) else { return Ok(()) };
        match &payload.hooks.post_uninstall {
            Some(hook) if self.host.socket.is_some() => {
                self.run_hook("postUninstall", hook, name, payload).await?
            }
            _ => tracing::warn!(runtime = name.as_str(), "postUninstall is not run offline"),
        }
        self.record.leftovers.remove(name);
        self.record.save(&self.host.root)
    }

    async fn run_hook(
        &self,
        kind: &'static str,
        hook: &Hook,
        name: &Name,
        payload: &Payload,
    ) -> Result<(), Error> {
        tracing::info!(runtime = name.as_str(), hook = kind, "running");
        let mut placement = self.host.place(&self.record, name, payload)?;
        placement.variables.systemd_cgroup = self.host.systemd_cgroup(self.daemon.as_ref()).await?;
        let program = placement.program(&hook.command, &hook.env);
        program.run(&self.host.root, &[], hook.timeout()).await.map(drop).map_err(|failure| {
            let colon = if failure.last_words.is_empty() { "" } else { ": " };
            Error::Hook(
                kind,
                format!("{} {}{colon}{}", program.path, failure.cause, failure.last_words),
            )
        })
    }
}
