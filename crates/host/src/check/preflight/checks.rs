//! A restart of the daemon is harmless, or it does not happen. These checks come before it.

use std::collections::BTreeSet;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_containerd_config::Generator;
use shimwright_containerd_config::tables::text;
use shimwright_cri::{Client, ContainerdSettings, Sandbox, SandboxHandler, Status};
use shimwright_node_plan::blocker::{Blocker, Fragility};
use shimwright_node_plan::facts::{Daemon, RunningDaemon};
use shimwright_node_plan::files::files_under;
use shimwright_node_plan::paths::UNITS;
use shimwright_node_plan::record::{Engine, Manager, Record, Swap, Version};
use shimwright_node_plan::{NodePlan, distribution};
use toml::Table;

use super::generated::LoadedK3s;
use super::listeners::LocalAddresses;
use super::shims::ShimSurvey;
use super::unit::{UnitCheck, check_unit, ensure_state_is_kept, kills_its_cgroup};
use super::unloaded::{ComparedHandlers, DaemonCommandLine};
use super::{generated, listeners, sheltered, unloaded};
use crate::interface::error::Error;
use crate::rehearse::rehearsal::{NextConfig, NextContainerd};
use crate::sys::process::{Arguments, Process};
use crate::sys::root::Root;
use crate::sys::socket::Socket;
use crate::sys::strays;

/// One planned restart of a running daemon.
pub(crate) struct Preflight<'a> {
    pub(crate) root: &'a Root,
    pub(crate) daemon: &'a Daemon,
    pub(crate) running: &'a RunningDaemon,
    pub(crate) socket: Socket,
    pub(crate) plan: &'a NodePlan,
    /// The handlers that we write or take out.
    pub(crate) ours: BTreeSet<String>,
    /// The record before the change.
    pub(crate) record: &'a Record,
}

/// The running daemon, and what it has said.
struct LiveDaemon {
    client: Client,
    status: Status,
    sandboxes: Vec<Sandbox>,
}

impl Preflight<'_> {
    /// The pods that the restart would kill. Fails if it would load a harmful edit, or the daemon
    /// would not come back. `next` is what the rehearsal has shown of the config that it would load.
    pub(crate) async fn run(&self, next: Option<&NextConfig>) -> Result<Option<Blocker>, Error> {
        let socket = &self.socket;
        let client = socket.connect(self.root).await?;
        let status = client.status().await.map_err(|cause| socket.error(cause))?;
        let listed = client.running_sandboxes(&status).await;
        let live =
            LiveDaemon { sandboxes: listed.map_err(|cause| socket.error(cause))?, client, status };
        match next {
            Some(NextConfig::Containerd(next)) => self.check_containerd_config(&live, next).await?,
            Some(NextConfig::Crio(next)) => {
                self.check_crio_config(&live, &unloaded::crio_settings(next)).await?
            }
            None => {}
        }
        self.check_release(&live).await?;
        let service = &self.running.service;
        // With no service manager, a person restarts the whole node. That ends its pods anyway, and
        // the status says so.
        if service.manager == Manager::Person {
            return Ok(None);
        }
        let swaps = self.plan.config_swaps();
        // If the plan writes to the unit, its command is made anew from the running one, and is
        // checked after systemd has reloaded it.
        if !swaps.iter().any(|swap| swap.path().starts_with(UNITS)) {
            check_unit(service, self.root, self.process(), UnitCheck::Whole).await?;
        }
        match &self.daemon.engine {
            Engine::Containerd { .. } => self.check_shims(&live).await,
            Engine::Crio { .. } => self.check_cgroup_of_crio(&live).await,
        }
    }

    fn process(&self) -> Process {
        self.running.process.into()
    }

    fn is_same_path(&self, one: &Utf8Path, other: &Utf8Path) -> bool {
        one == other || self.root.real(one).is_ok_and(|one| self.root.real(other).ok() == Some(one))
    }

    fn handlers(&self, live: &LiveDaemon) -> ComparedHandlers {
        let in_use = live.sandboxes.iter().filter_map(|sandbox| match &sandbox.handler {
            SandboxHandler::Named(name) => Some(name.clone()),
            SandboxHandler::Default | SandboxHandler::Unknown => None,
        });
        let is_default_ours =
            self.record.has_default_handler() || self.plan.next.has_default_handler();
        ComparedHandlers { in_use: in_use.collect(), ours: self.ours.clone(), is_default_ours }
    }

    async fn check_containerd_config(
        &self,
        live: &LiveDaemon,
        next: &NextContainerd,
    ) -> Result<(), Error> {
        let Some(loaded) = &live.status.containerd else { return Ok(()) };
        let arguments = self.process().arguments();
        let Arguments(words) = &arguments;
        let is_hidden =
            self.running.service.embedded && words.iter().all(|word| word.trim().is_empty());
        let command_line = if is_hidden {
            DaemonCommandLine::Hidden
        } else {
            DaemonCommandLine::Known(&arguments)
        };
        let is_same_path = |one: &Utf8Path, other: &Utf8Path| self.is_same_path(one, other);
        unloaded::in_places(loaded, &next.dump, &command_line, is_same_path)?;
        if let Some(status) = &next.status {
            unloaded::in_cri_settings(&live.status, status, &self.handlers(live))?;
        }
        // A default that we set, or put back, is no edit of someone else's.
        let records = [self.record, &self.plan.next];
        if let Some(snapshotter) = &next.snapshotter
            && records.iter().all(|record| record.default_snapshotter().is_none())
        {
            let store = live.client.image_store().await.unwrap_or_default();
            unloaded::in_snapshotter(loaded, store.as_deref(), &next.dump, snapshotter)?;
        }
        self.check_what_generates_it(loaded, next)?;
        self.check_what_it_needs_to_start(&next.dump)?;
        // A new pause image must be on the node or be pulled, unless the node has no pod yet.
        if let Some(image) = &next.sandbox_image
            && !live.sandboxes.is_empty()
            && loaded.sandbox_image.as_ref() != Some(image)
            && let Err(cause) = live.client.ensure_image(image).await
        {
            return Err(Error::PauseImage { image: image.clone(), cause });
        }
        Ok(())
    }

    /// Looks for unloaded edits in the files that a distribution generates containerd's config
    /// from.
    fn check_what_generates_it(
        &self,
        loaded: &ContainerdSettings,
        next: &NextContainerd,
    ) -> Result<(), Error> {
        let Engine::Containerd { config, generator: Some(generator), .. } = &self.daemon.engine
        else {
            return Ok(());
        };
        // Only files that changed since the daemon started count. In an older file, a line that was
        // never rendered is one that a condition leaves out.
        let started = self.process().start_time();
        let edited_text = |path: &Utf8Path| {
            if self.root.has_changed_since(path, started) {
                self.root.text(path).ok().flatten()
            } else {
                None
            }
        };
        if matches!(generator, Generator::K3s | Generator::MicroK8s) {
            for template in generator.sources(config) {
                let text = edited_text(&template).unwrap_or_default();
                generated::in_template(&template, &text, &next.dump)?;
            }
        }
        if *generator == Generator::K3s {
            let is_rke2 = config.iter().any(|part| part == "rke2");
            let row = if is_rke2 { distribution::RKE2 } else { distribution::K3S };
            let Some(main) = row.settings.map(Utf8PathBuf::from) else { return Ok(()) };
            let loaded = LoadedK3s {
                config,
                snapshotter: next.snapshotter.as_deref(),
                default_handler: &loaded.default_handler,
            };
            for file in
                files_under(self.root, &main.with_extension("yaml.d"))?.iter().chain([&main])
            {
                generated::in_k3s_settings(file, &edited_text(file).unwrap_or_default(), &loaded)?;
            }
        }
        Ok(())
    }

    /// Checks the config's listen addresses and cgroup against the node. A rehearsal cannot,
    /// because it can listen anywhere and joins no cgroup.
    fn check_what_it_needs_to_start(&self, dump: &Table) -> Result<(), Error> {
        let daemon = self.process();
        let local =
            LocalAddresses::parse(&daemon.text("net/fib_trie"), &daemon.text("net/if_inet6"));
        let binds_anywhere = |family: &str| {
            daemon
                .network_setting(&format!("{family}/ip_nonlocal_bind"))
                .is_ok_and(|value| value.trim() == "1")
        };
        if let Some(address) = local.first_missing(dump)
            && !binds_anywhere(if address.is_ipv4() { "ipv4" } else { "ipv6" })
        {
            return Err(Error::WouldNotStart(format!(
                "it is to listen on {address}, which is no address of the node"
            )));
        }
        if let Some(taken) = listeners::first_taken(dump, &daemon.tcp_listeners()) {
            return Err(Error::WouldNotStart(format!(
                "it is to listen on port {}, and another program listens on {taken}",
                taken.port()
            )));
        }
        // If the running daemon had loaded this cgroup setting, the cgroup would exist. On cgroup
        // v1 containerd would try to create it, and nothing tells beforehand whether it can.
        let top = Utf8Path::new("/sys/fs/cgroup");
        let hierarchies = [top.to_owned(), top.join("cpu")];
        if let Some(path) = text(dump, &["cgroup", "path"])
            && !hierarchies
                .iter()
                .any(|top| self.root.exists(top.join(path.trim_start_matches('/'))))
        {
            return Err(Error::WouldNotStart(format!(
                "it is to join the cgroup {path}, which the node lacks"
            )));
        }
        Ok(())
    }

    /// A package may have put another release on the disk than the one that runs. Fails if that
    /// release would lose the pods.
    async fn check_release(&self, live: &LiveDaemon) -> Result<(), Error> {
        let running = live.client.version().await.ok();
        match running.as_deref().and_then(Version::find) {
            Some(running) if !live.sandboxes.is_empty() => {
                let on_disk = self.daemon.binary.version;
                Ok(match self.daemon.engine {
                    Engine::Containerd { .. } => unloaded::in_containerds_release(running, on_disk),
                    Engine::Crio { .. } => unloaded::in_crios_release(running, on_disk),
                }?)
            }
            _ => Ok(()),
        }
    }

    async fn check_crio_config(&self, live: &LiveDaemon, next: &Table) -> Result<(), Error> {
        let loaded = self.socket.crio_config(self.root).await?;
        let daemon = self.process();
        let arguments = daemon.arguments();
        let environment = daemon.environment();
        let is_overruled = |key: &str| {
            let flag = if key == "network_dir" {
                "cni-config-dir".to_owned()
            } else {
                key.replace('_', "-")
            };
            let short = match key {
                "root" => Some("r"),
                "storage_driver" => Some("s"),
                _ => None,
            };
            let variable = format!("CONTAINER_{}", flag.to_uppercase().replace('-', "_"));
            let names = Vec::from_iter(short.into_iter().chain([flag.as_str()]));
            arguments.value(&names).is_some() || environment.contains_key(&variable)
        };
        let is_same_path = |one: &Utf8Path, other: &Utf8Path| self.is_same_path(one, other);
        Ok(unloaded::in_crio(&loaded, next, &self.handlers(live), is_overruled, is_same_path)?)
    }

    /// The pods that a restarted containerd would not find again. Fails if it would lose its state,
    /// or hang on a shim.
    async fn check_shims(&self, live: &LiveDaemon) -> Result<Option<Blocker>, Error> {
        let Some(containerd) = &live.status.containerd else { return Ok(None) };
        ensure_state_is_kept(&self.running.service, self.root, containerd.state.as_ref()).await?;
        let binary = self.plan.successor.as_ref().unwrap_or(&self.daemon.binary);
        let returning = self.plan.links.iter().filter_map(|swap| match swap {
            Swap::Link { path, before: None, after: Some(_) } => Some(path.clone()),
            _ => None,
        });
        let returning: Vec<Utf8PathBuf> = returning.collect();
        strays::gather(self.root);
        let survey = ShimSurvey {
            root: self.root,
            client: &live.client,
            sandboxes: &live.sandboxes,
            release: binary.version.release(),
            returning: &returning,
        };
        survey.run(containerd).await
    }

    /// The pods that systemd would kill along with CRI-O.
    async fn check_cgroup_of_crio(&self, live: &LiveDaemon) -> Result<Option<Blocker>, Error> {
        if !kills_its_cgroup(&self.running.service, self.root).await? {
            return Ok(None);
        }
        let pods = sheltered::pods(self.process(), &live.sandboxes).await;
        if pods.is_empty() {
            return Ok(None);
        }
        Ok(Some(Blocker::RestartWouldKill { pods, why: Fragility::InDaemonsCgroup }))
    }
}
