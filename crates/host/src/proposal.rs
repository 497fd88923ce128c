//! Works out what a batch of changes would do to the node. It writes nothing.

use crate::config::ConfigEdit;
use crate::daemon::{Binary, Daemon, Engine};
use crate::journal::Swap;
use crate::modules::Shift;
use crate::placement::{CURRENT, Placement, files_of};
use crate::record::Record;
use crate::snapshotters::Supervised;
use crate::{Action, Change, Error, Host};

/// What a batch of changes comes to.
pub(crate) struct Proposal {
    pub(crate) next: Record,
    pub(crate) links: Vec<Swap>,
    pub(crate) modules: Vec<Shift>,
    /// `None` if the changes do not concern the config.
    pub(crate) config: Option<ConfigEdit>,
    /// The containerd that is to run, if that is another than runs now.
    pub(crate) successor: Option<Binary>,
    /// Whether the daemon must load the config again, going by the files alone.
    outdates_daemon: bool,
}

impl Host {
    pub(crate) fn propose(
        &self,
        record: &Record,
        engine: Option<&Engine>,
        daemon: Option<&Daemon>,
        changes: &[&Change],
    ) -> Result<Proposal, Error> {
        let mut next = record.clone();
        let (mut links, mut modules) = (Vec::new(), Vec::new());
        for change in changes {
            let name = change.name();
            let old = match change.payload() {
                Some(payload) => next.runtimes.insert(name.clone(), payload.clone()),
                None => next.runtimes.remove(name),
            };
            match (&old, change.payload()) {
                (_, Some(_)) => drop(next.leftovers.remove(name)),
                (Some(old), None)
                    if old.hooks.post_uninstall.is_some() && !record.unhooked.contains(name) =>
                {
                    next.leftovers.insert(name.clone(), old.clone());
                }
                (_, None) => drop(next.unhooked.remove(name)),
            }
            let (old, new) = (old.as_ref().and_then(files_of), change.payload().and_then(files_of));
            if let Some(directory) = next.directories.get_mut(name) {
                directory.retired.extend(old.map(|it| (it, None)));
                directory.retired.retain(|revision, _| Some(revision) != new.as_ref());
            }
            if let Some((revision, payload)) = new.zip(change.payload()) {
                let path = self.place(record, name, payload)?.directory.join(CURRENT);
                let (before, after) = (self.root.link(&path), Some(revision.as_str().into()));
                links.push(Swap::Link { path, before, after });
            }
            links.extend(self.relink(&mut next, change)?);
            modules.extend(self.shift_modules(&mut next, change)?);
        }
        links.retain(Swap::changes_anything);
        next.unproven.retain(|name, _| next.runtimes.contains_key(name));
        let (mut config, mut successor) = (None, None);
        if let Some(mut engine) = engine.cloned() {
            let chosen = self.choose_containerd(daemon, record, &mut next, changes)?;
            if let (Engine::Containerd { release, .. }, Some(chosen)) = (&mut engine, &chosen) {
                *release = chosen.version.release();
            }
            successor =
                chosen.filter(|it| daemon.is_some_and(|daemon| daemon.binary.path != it.path));
            config = Some(self.edit_config(&engine, daemon, record, &mut next, changes)?);
        }
        let is_repair = changes.iter().all(|it| it.action(record) == Action::Keep);
        let outdates_daemon = successor.is_some()
            || config
                .as_ref()
                .is_some_and(|it| it.outdates_daemon || !is_repair && !it.swaps.is_empty());
        Ok(Proposal { next, links, modules, config, successor, outdates_daemon })
    }

    /// Whether the running daemon must be restarted for a proposal to take effect.
    pub(crate) async fn needs_restart(
        &self,
        record: &Record,
        proposal: &Proposal,
    ) -> Result<bool, Error> {
        let (Some(socket), Some(_)) = (&self.socket, &proposal.config) else { return Ok(false) };
        let status = socket.status(&self.root).await?;
        let identify = |placement: &Placement, handler: &shimwright_api::Handler| {
            Some((handler.name.clone(), placement.binary(handler)?))
        };
        let (old, new) = (
            self.handlers(record, false, identify)?,
            self.handlers(&proposal.next, false, identify)?,
        );
        let is_loaded = |(name, binary): &(shimwright_api::Name, camino::Utf8PathBuf)| {
            status.lists(name.as_str(), Some(binary.as_str()))
        };
        Ok(proposal.outdates_daemon
            || !new.iter().all(is_loaded)
            || old.iter().any(|it| !new.contains(it) && is_loaded(it)))
    }
}

impl Proposal {
    pub(crate) fn config_swaps(&self) -> &[Swap] {
        self.config.as_ref().map_or(&[], |it| &it.swaps)
    }

    /// Every file and link that changes, but for the record.
    pub(crate) fn swaps(&self) -> Vec<Swap> {
        let units = self.config.as_ref().map_or(&[][..], |it| &it.units);
        [&self.links, units, self.config_swaps()].concat()
    }

    pub(crate) fn snapshotters(&self) -> &[Supervised] {
        self.config.as_ref().map_or(&[], |it| &it.snapshotters)
    }
}
