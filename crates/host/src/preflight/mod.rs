//! A restart of the daemon is harmless, or it does not happen. These checks come before it.

pub(crate) mod command;
mod generated;
mod listeners;
mod sheltered;
mod shims;
pub(crate) mod unloaded;
mod waits;

use std::collections::BTreeSet;

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_containerd_config::Generator;
use shimwright_cri::{Client, ContainerdSettings, Sandbox, SandboxHandler, Status};
use toml::Table;

use self::generated::LoadedK3s;
use self::listeners::LocalAddresses;
use self::shims::Survey;
pub use self::unloaded::UnloadedEdit;
use self::unloaded::{CommandLine, Handlers};
pub(crate) use self::waits::RestartWaits;
use crate::daemon::{Daemon, Engine, Running, Version};
use crate::error::Fragility;
use crate::journal::Swap;
use crate::proposal::Proposal;
use crate::rehearsal::{NextConfig, NextContainerd};
use crate::root::Root;
use crate::service::{Manager, UnitCheck, strays};
use crate::socket::Socket;
use crate::{Error, units};

pub(crate) struct Preflight<'a> {
    pub(crate) root: &'a Root,
    pub(crate) daemon: &'a Daemon,
    pub(crate) running: &'a Running,
    pub(crate) proposal: &'a Proposal,
    /// The handlers that we write or take out.
    pub(crate) ours: BTreeSet<String>,
}

/// The running daemon, and what it has said.
struct Live {
    client: Client,
    status: Status,
    sandboxes: Vec<Sandbox>,
}

impl Preflight<'_> {
    /// `next` is what the rehearsal has shown of the config that the restart would load.
    pub(crate) async fn run(&self, next: Option<&NextConfig>) -> Result<(), Error> {
        let socket = self.socket();
        let client = socket.connect(self.root).await?;
        let status = client.status().await.map_err(|cause| socket.error(cause))?;
        let listed = client.running_sandboxes(&status).await;
        let live = Live { sandboxes: listed.map_err(|cause| socket.error(cause))?, client, status };
        match next {
            Some(NextConfig::Containerd(next)) => self.check_containerd_config(&live, next).await?,
            Some(NextConfig::Crio(next)) => self.check_crio_config(&live, next).await?,
            None => {}
        }
        self.check_release(&live).await?;
        let service = &self.running.service;
        // A person's restart of the whole node ends its pods anyway, and the status says so.
        if service.manager == Manager::Person {
            return Ok(());
        }
        let swaps = self.proposal.config_swaps();
        // Then the unit's command is made anew from the running one, and checked once it is loaded.
        if !swaps.iter().any(|swap| swap.path().starts_with(units::UNITS)) {
            service.check_unit(self.root, self.running.process, UnitCheck::Whole).await?;
        }
        match &self.daemon.engine {
            Engine::Containerd { .. } => self.check_shims(&live).await,
            Engine::Crio { .. } => self.check_cgroup_of_crio(&live).await,
        }
    }

    fn socket(&self) -> &Socket {
        &self.running.service.socket
    }

    fn is_same_path(&self, one: &Utf8Path, other: &Utf8Path) -> bool {
        one == other || self.root.real(one).is_ok_and(|one| self.root.real(other).ok() == Some(one))
    }

    fn handlers(&self, live: &Live) -> Handlers {
        let in_use = live.sandboxes.iter().filter_map(|sandbox| match &sandbox.handler {
            SandboxHandler::Named(name) => Some(name.clone()),
            SandboxHandler::Default | SandboxHandler::Unknown => None,
        });
        Handlers { in_use: in_use.collect(), ours: self.ours.clone() }
    }

    async fn check_containerd_config(
        &self,
        live: &Live,
        next: &NextContainerd,
    ) -> Result<(), Error> {
        let Some(loaded) = &live.status.containerd else { return Ok(()) };
        let arguments = self.running.process.arguments();
        let is_hidden =
            self.running.service.embedded && arguments.0.iter().all(|word| word.trim().is_empty());
        let command_line =
            if is_hidden { CommandLine::Hidden } else { CommandLine::Known(&arguments) };
        let is_same_path = |one: &Utf8Path, other: &Utf8Path| self.is_same_path(one, other);
        unloaded::in_places(loaded, &next.dump, &command_line, is_same_path)?;
        if let Some(status) = &next.status {
            unloaded::in_cri_settings(&live.status, status, &self.handlers(live))?;
        }
        if let Some(snapshotter) = &next.snapshotter {
            let store = live.client.image_store().await.unwrap_or_default();
            unloaded::in_snapshotter(loaded, store.as_deref(), &next.dump, snapshotter)?;
        }
        self.check_what_generates_it(loaded, next)?;
        self.check_what_it_needs_to_start(&next.dump)?;
        // With no pod yet, or with the image that is in use, the restart takes nothing away.
        if let Some(image) = &next.sandbox_image
            && !live.sandboxes.is_empty()
            && loaded.sandbox_image.as_ref() != Some(image)
            && let Err(cause) = live.client.ensure_image(image).await
        {
            return Err(Error::PauseImage { image: image.clone(), cause });
        }
        Ok(())
    }

    fn check_what_generates_it(
        &self,
        loaded: &ContainerdSettings,
        next: &NextContainerd,
    ) -> Result<(), Error> {
        let Engine::Containerd { config, generator: Some(generator), .. } = &self.daemon.engine
        else {
            return Ok(());
        };
        // A line of an older file that was never rendered is one that a condition leaves out.
        let started = self.running.process.start_time();
        let edited_text = |path: &Utf8Path| {
            self.root.has_changed_since(path, started).then(|| self.root.text(path).ok()?)?
        };
        if matches!(generator, Generator::K3s | Generator::MicroK8s) {
            for template in generator.sources(config) {
                let text = edited_text(&template).unwrap_or_default();
                generated::in_template(&template, &text, &next.dump)?;
            }
        }
        if *generator == Generator::K3s {
            let program = if config.iter().any(|part| part == "rke2") { "rke2" } else { "k3s" };
            let main = Utf8PathBuf::from(format!("/etc/rancher/{program}/config.yaml"));
            let loaded = LoadedK3s {
                config,
                snapshotter: next.snapshotter.as_deref(),
                default_handler: &loaded.default_handler,
            };
            for file in self.root.files_under(&main.with_extension("yaml.d"))?.iter().chain([&main])
            {
                generated::in_k3s_settings(file, &edited_text(file).unwrap_or_default(), &loaded)?;
            }
        }
        Ok(())
    }

    /// A rehearsal can listen anywhere and joins no cgroup, so these are held against the node.
    fn check_what_it_needs_to_start(&self, dump: &Table) -> Result<(), Error> {
        let daemon = self.running.process;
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
        let tables = daemon.text("net/tcp") + &daemon.text("net/tcp6");
        if let Some(taken) = listeners::first_taken(dump, &tables, &daemon.socket_inodes()) {
            return Err(Error::WouldNotStart(format!(
                "it is to listen on port {}, and another program listens on {taken}",
                taken.port()
            )));
        }
        // A daemon that has loaded the setting has its cgroup. On cgroup v1 containerd would try to
        // make one, and nothing tells beforehand whether it can.
        let top = Utf8Path::new("/sys/fs/cgroup");
        let hierarchies = [top.to_owned(), top.join("cpu")];
        if let Some(path) = unloaded::text(dump, &["cgroup", "path"])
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

    /// A package may have put another release on the disk than the one that runs.
    async fn check_release(&self, live: &Live) -> Result<(), Error> {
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

    async fn check_crio_config(&self, live: &Live, next: &Table) -> Result<(), Error> {
        let loaded = self.socket().crio_config(self.root).await?;
        let daemon = self.running.process;
        let (arguments, environment) = (daemon.arguments(), daemon.environment());
        let is_overruled = |key: &str| {
            let (flag, short) = match key {
                "root" => (key.to_owned(), Some("r")),
                "storage_driver" => (key.replace('_', "-"), Some("s")),
                "network_dir" => ("cni-config-dir".to_owned(), None),
                _ => (key.replace('_', "-"), None),
            };
            let variable = format!("CONTAINER_{}", flag.to_uppercase().replace('-', "_"));
            let names = Vec::from_iter(short.into_iter().chain([flag.as_str()]));
            arguments.value(&names).is_some() || environment.contains_key(&variable)
        };
        let is_same_path = |one: &Utf8Path, other: &Utf8Path| self.is_same_path(one, other);
        Ok(unloaded::in_crio(&loaded, next, &self.handlers(live), is_overruled, is_same_path)?)
    }

    async fn check_shims(&self, live: &Live) -> Result<(), Error> {
        let Some(containerd) = &live.status.containerd else { return Ok(()) };
        self.running.service.ensure_it_keeps(self.root, containerd.state.as_ref()).await?;
        let binary = self.proposal.successor.as_ref().unwrap_or(&self.daemon.binary);
        let returning = self.proposal.links.iter().filter_map(|swap| match swap {
            Swap::Link { path, before: None, after: Some(_) } => Some(path.clone()),
            _ => None,
        });
        let returning: Vec<Utf8PathBuf> = returning.collect();
        strays::gather(self.root);
        let survey = Survey {
            root: self.root,
            client: &live.client,
            sandboxes: &live.sandboxes,
            release: binary.version.release(),
            returning: &returning,
        };
        survey.run(containerd).await
    }

    async fn check_cgroup_of_crio(&self, live: &Live) -> Result<(), Error> {
        if !self.running.service.kills_its_cgroup(self.root).await? {
            return Ok(());
        }
        let pods = sheltered::pods(self.running.process, &live.sandboxes).await;
        if pods.is_empty() {
            return Ok(());
        }
        Err(Error::RestartWouldKill { pods, why: Fragility::InDaemonsCgroup })
    }
}
