//! Runs the checks before a restart of the daemon, which happens only if it is harmless.

use std::net::IpAddr;

use camino::Utf8Path;
use shimwright_cri::{Client, Sandbox, SandboxHandler, Status};
use shimwright_node_plan::NodePlan;
use shimwright_node_plan::blocker::{Blocker, Fragility};
use shimwright_node_plan::facts::{Daemon, RunningDaemon};
use shimwright_node_plan::preflight::{
    DaemonNetwork, LoadedContainerd, LoadedHandler, LocalAddresses, PlannedRestart,
    RehearsedContainerd, UnitCheck, obstacle_to_start,
};
use shimwright_node_plan::record::{Engine, Record, Version};
use toml::Table;

use super::sheltered;
use super::shims::{Occasion, ShimSurvey};
use super::unit::{check_unit, ensure_state_is_kept, is_killed_with_its_cgroup};
use crate::interface::error::Error;
use crate::rehearse::rehearsal::{NextConfig, NextContainerd};
use crate::sys::process::Process;
use crate::sys::root::Root;
use crate::sys::socket::Socket;

/// One planned restart of a running daemon.
pub(crate) struct Preflight<'a> {
    pub(crate) root: &'a Root,
    pub(crate) daemon: &'a Daemon,
    pub(crate) running: &'a RunningDaemon,
    pub(crate) socket: Socket,
    pub(crate) plan: &'a NodePlan,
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
        let live = self.ask_daemon().await?;
        let restart = self.planned_restart(&live);
        match next {
            Some(NextConfig::Containerd(next)) => {
                self.check_containerd_config(&restart, &live, next).await?
            }
            Some(NextConfig::Crio(next)) => {
                let loaded = socket.crio_config(self.root).await?;
                let environment = self.process().environment();
                restart.in_crio(&loaded, next, &environment, |one, other| {
                    self.is_same_path(one, other)
                })?;
            }
            None => {}
        }
        if let Some(running) = live.client.version().await.ok().as_deref().and_then(Version::find) {
            restart.in_release(running)?;
        }
        if restart.is_left_to_a_person() {
            return Ok(None);
        }
        if !restart.writes_unit() {
            check_unit(&self.running.service, self.root, self.process(), UnitCheck::Whole).await?;
        }
        self.check_pods(&restart, &live, Occasion::Restart).await
    }

    /// The pods that the restart would kill, for a dry run. Nothing on the node changes.
    pub(crate) async fn pods_at_risk(&self) -> Result<Option<Blocker>, Error> {
        let live = self.ask_daemon().await?;
        let restart = self.planned_restart(&live);
        if restart.is_left_to_a_person() {
            return Ok(None);
        }
        self.check_pods(&restart, &live, Occasion::DryRun).await
    }

    async fn ask_daemon(&self) -> Result<LiveDaemon, Error> {
        let socket = &self.socket;
        let client = socket.connect(self.root).await?;
        let status = client.status().await.map_err(|cause| socket.error(cause))?;
        let listed = client.running_sandboxes(&status).await;
        Ok(LiveDaemon { sandboxes: listed.map_err(|cause| socket.error(cause))?, client, status })
    }

    async fn check_pods(
        &self,
        restart: &PlannedRestart<'_>,
        live: &LiveDaemon,
        occasion: Occasion,
    ) -> Result<Option<Blocker>, Error> {
        match &self.daemon.engine {
            Engine::Containerd { .. } => self.check_shims(restart, live, occasion).await,
            Engine::Crio { .. } => self.check_cgroup_of_crio(live).await,
        }
    }

    fn process(&self) -> Process {
        self.running.process.into()
    }

    fn is_same_path(&self, one: &Utf8Path, other: &Utf8Path) -> bool {
        one == other || self.root.real(one).is_ok_and(|one| self.root.real(other).ok() == Some(one))
    }

    fn planned_restart(&self, live: &LiveDaemon) -> PlannedRestart<'_> {
        let in_use = live.sandboxes.iter().filter_map(|sandbox| match &sandbox.handler {
            SandboxHandler::Named(name) => Some(name.clone()),
            SandboxHandler::Default | SandboxHandler::Unknown => None,
        });
        PlannedRestart {
            record: self.record,
            plan: self.plan,
            daemon: self.daemon,
            arguments: self.process().arguments(),
            has_pods: !live.sandboxes.is_empty(),
            handlers_in_use: in_use.collect(),
        }
    }

    /// Compares the config that containerd has loaded with the one that the restart would load, and
    /// pulls a new pause image while the old daemon still can.
    async fn check_containerd_config(
        &self,
        restart: &PlannedRestart<'_>,
        live: &LiveDaemon,
        next: &NextContainerd,
    ) -> Result<(), Error> {
        let Some(loaded) = loaded_containerd(&live.status) else { return Ok(()) };
        let next = RehearsedContainerd {
            dump: &next.dump,
            snapshotter: next.snapshotter.as_deref(),
            sandbox_image: next.sandbox_image.as_deref(),
            loaded: next.status.as_ref().and_then(loaded_containerd),
        };
        restart.in_containerd(&loaded, &next, |one, other| self.is_same_path(one, other))?;
        if restart.snapshotter_to_compare(&next).is_some() {
            let store = live.client.image_store().await.unwrap_or_default();
            restart.in_snapshotter(&loaded, &next, store.as_deref())?;
        }
        self.check_what_generates_it(restart, &loaded, &next)?;
        self.check_what_it_needs_to_start(next.dump)?;
        if let Some(image) = restart.new_pause_image(&loaded, &next)
            && let Err(cause) = live.client.ensure_image(image).await
        {
            return Err(Error::PauseImage { image: image.to_owned(), cause });
        }
        Ok(())
    }

    /// Reads the files that a distribution generates containerd's config from, if they have changed
    /// since the daemon started.
    fn check_what_generates_it(
        &self,
        restart: &PlannedRestart<'_>,
        loaded: &LoadedContainerd,
        next: &RehearsedContainerd<'_>,
    ) -> Result<(), Error> {
        let started = self.process().start_time();
        let edited_text = |path: &Utf8Path| {
            if self.root.has_changed_since(path, started) {
                self.root.text(path).ok().flatten()
            } else {
                None
            }
        };
        restart.in_templates(next, edited_text)?;
        for file in &restart.settings_files(self.root)? {
            restart.in_settings(loaded, next, file, &edited_text(file).unwrap_or_default())?;
        }
        let has_changed = |path: &Utf8Path| self.root.has_changed_since(path, started);
        match restart.deleted_setting(loaded, self.root, has_changed)? {
            Some(edit) => Err(edit.into()),
            None => Ok(()),
        }
    }

    /// Fails if the config `dump` needs an address, a port or a cgroup that containerd would not get.
    fn check_what_it_needs_to_start(&self, dump: &Table) -> Result<(), Error> {
        let daemon = self.process();
        let network = DaemonNetwork {
            local: LocalAddresses::parse(
                &daemon.text("net/fib_trie"),
                &daemon.text("net/if_inet6"),
            ),
            listeners: daemon.tcp_listeners(),
        };
        let binds_anywhere = |address: IpAddr| {
            let family = if address.is_ipv4() { "ipv4" } else { "ipv6" };
            daemon
                .network_setting(&format!("{family}/ip_nonlocal_bind"))
                .is_ok_and(|value| value.trim() == "1")
        };
        match obstacle_to_start(dump, &network, binds_anywhere, |path| self.root.exists(path)) {
            Some(why) => Err(Error::WouldNotStart(why)),
            None => Ok(()),
        }
    }

    /// The pods that a restarted containerd would not find again. Fails if it would lose its state,
    /// or hang on a shim.
    async fn check_shims(
        &self,
        restart: &PlannedRestart<'_>,
        live: &LiveDaemon,
        occasion: Occasion,
    ) -> Result<Option<Blocker>, Error> {
        let Some(containerd) = &live.status.containerd else { return Ok(None) };
        ensure_state_is_kept(&self.running.service, self.root, containerd.state.as_ref()).await?;
        let returning = restart.returning_links();
        let links_after_takeover = self.root.by_real_folders(restart.links_after_takeover());
        let survey = ShimSurvey {
            root: self.root,
            client: &live.client,
            sandboxes: &live.sandboxes,
            release: restart.release(),
            returning: &returning,
            links_after_takeover: &links_after_takeover,
        };
        survey.run(containerd, occasion).await
    }

    /// The pods that systemd would kill along with CRI-O.
    async fn check_cgroup_of_crio(&self, live: &LiveDaemon) -> Result<Option<Blocker>, Error> {
        if !is_killed_with_its_cgroup(&self.running.service, self.root).await? {
            return Ok(None);
        }
        let pods = sheltered::pods(self.process(), &live.sandboxes).await;
        Ok(Blocker::of_restart(pods, Fragility::InDaemonsCgroup))
    }
}

/// A CRI status in the plain form that `node-plan` takes. `None` on CRI-O.
fn loaded_containerd(status: &Status) -> Option<LoadedContainerd> {
    let settings = status.containerd.clone()?;
    let handlers = status.handlers.clone().into_iter().map(|(name, handler)| {
        let shimwright_cri::LoadedHandler { runtime_type, runtime_path, snapshotter, options } =
            handler;
        (name, LoadedHandler { runtime_type, runtime_path, snapshotter, options })
    });
    Some(LoadedContainerd {
        root: settings.root,
        state: settings.state,
        address: settings.address,
        default_handler: settings.default_handler,
        handlers: handlers.collect(),
        snapshotter: settings.snapshotter,
        sandbox_image: settings.sandbox_image,
        cni_config_folder: settings.cni_config_folder,
        cni_plugin_folders: settings.cni_plugin_folders,
        enable_selinux: settings.enable_selinux,
        netns_mounts_under_state_dir: settings.netns_mounts_under_state_dir,
    })
}
