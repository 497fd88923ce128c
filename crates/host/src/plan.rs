//! Tells what a change would do.

use crate::daemon::{Daemon, Engine};
use crate::journal::Swap;
use crate::record::Record;
use crate::service::Direction;
use crate::service::systemd::Systemd;
use crate::{Action, Change, Error, FileDiff, Host, Plan, PlannedRuntime, reload};

impl Host {
    /// What [`Self::apply`] would do. It fetches nothing, and writes nothing.
    pub async fn plan(&self, changes: &[Change]) -> Result<Plan, Error> {
        let record = self.record()?;
        let mut plan =
            Plan { runtimes: Vec::new(), files: Vec::new(), restart: None, warnings: Vec::new() };
        if self.has_unconfirmed_change() {
            plan.warnings
                .push("an earlier change is not confirmed, and may yet be undone".to_owned());
        }
        let (engine, daemon) = match changes.iter().any(|change| change.concerns_config(&record)) {
            true => {
                self.engine_to_plan_for(&record, &mut plan).await.map(|it| (Some(it.0), it.1))?
            }
            false => (None, None),
        };
        let mut fitted = Vec::new();
        for change in changes {
            fitted.push(self.plan_one(&record, daemon.as_ref(), change, &mut plan).await?);
        }
        let proposal =
            self.propose(&record, engine.as_ref(), daemon.as_ref(), &Vec::from_iter(&fitted))?;
        plan.files = proposal.swaps().iter().filter_map(FileDiff::of).collect();
        for swap in
            proposal.links.iter().filter(|it| !it.path().ends_with(crate::placement::CURRENT))
        {
            plan.warnings.extend(match swap {
                Swap::Link { path, after: Some(target), .. } => {
                    Some(format!("{path} would become a link to {target}"))
                }
                Swap::Aside { path, to } => Some(format!("{path} would be renamed to {to}")),
                _ => None,
            });
        }
        plan.warnings
            .extend(proposal.successor.iter().map(|it| format!("the node would run {}", it.path)));
        let reloads = |swap: &Swap| reload::need(swap, Direction::Forward) == reload::Need::Yes;
        if Systemd::is_running(&self.root) && proposal.swaps().iter().any(reloads) {
            plan.warnings.push(
                "systemd would be reloaded, which takes from running containers the devices that a hook gave them, as NVIDIA's does without CDI".to_owned(),
            );
        }
        if self.needs_restart(&record, &proposal).await? {
            plan.restart = daemon.and_then(|it| Some(it.running?.service.name));
        }
        plan.warnings.extend(engine.as_ref().and_then(Engine::warning).map(str::to_owned));
        Ok(plan)
    }

    async fn engine_to_plan_for(
        &self,
        record: &Record,
        plan: &mut Plan,
    ) -> Result<(Engine, Option<Daemon>), Error> {
        match self.find_daemon(record).await {
            Ok(daemon) => Ok((daemon.engine.clone(), Some(daemon))),
            Err(error @ (Error::NoBinary(..) | Error::Replica(_))) if self.socket.is_none() => {
                let engine = self.guess_engine(record)?;
                plan.warnings.push(format!("assuming {engine}: {error}"));
                Ok((engine, None))
            }
            Err(error) => Err(error),
        }
    }

    /// Gives the change as it is for this node.
    async fn plan_one(
        &self,
        record: &Record,
        daemon: Option<&Daemon>,
        change: &Change,
        plan: &mut Plan,
    ) -> Result<Change, Error> {
        let Change::Install(name, payload) = change else {
            plan.runtimes.push(PlannedRuntime {
                name: change.name().clone(),
                action: change.action(record),
                revision: None,
            });
            return Ok(change.clone());
        };
        let (payload, left_out) =
            self.facts(payload, daemon).await?.narrow(record.pin(name, payload))?;
        self.place(record, name, &payload)?.artifacts(&payload)?;
        plan.warnings.extend(left_out.iter().map(ToString::to_string));
        plan.warnings.extend(
            payload.unpinned().map(|it| {
                format!("{it} is not resolved yet, so the revision of {name} is not known")
            }),
        );
        let revision = payload.unpinned().next().is_none().then(|| payload.revision());
        let has_hook = payload.hooks.pre_install.is_some();
        let kernel = self.socket.as_ref().map(|_| crate::placement::kernel()).transpose()?;
        let modules = kernel.and_then(|it| payload.modules_for(&it).cloned());
        let change = Change::Install(name.clone(), payload);
        let action = change.action(record);
        for module in modules.iter().flat_map(|it| &it.load).filter(|_| action != Action::Keep) {
            let how = if module.replace_in_tree { ", in place of the node's own" } else { "" };
            plan.warnings.push(format!("the module {} would be loaded{how}", module.name));
        }
        plan.warnings.extend(
            (has_hook && action != Action::Keep)
                .then(|| format!("the preInstall hook of {name} would run")),
        );
        plan.runtimes.push(PlannedRuntime { name: name.clone(), action, revision });
        Ok(change)
    }
}
