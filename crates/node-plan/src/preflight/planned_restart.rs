//! Tells the differences that the plan means a restart to bring from those that someone else's edit
//! would bring.

use std::collections::{BTreeMap, BTreeSet};

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_containerd_config::Release;
use toml::Table;

use super::deleted::{self, Sources};
use super::generated::{LoadedSettings, in_settings, in_template};
use super::loaded::{LoadedContainerd, RehearsedContainerd};
use super::unloaded::{self, ComparedHandlers, DaemonCommandLine};
use super::unloaded_edit::UnloadedEdit;
use crate::arguments::Arguments;
use crate::distribution::{self, Distribution};
use crate::facts::Daemon;
use crate::files::NodeFiles;
use crate::node_plan::NodePlan;
use crate::paths::UNITS;
use crate::record::{Engine, Manager, Record, Swap, Version};
use crate::refusal::Refusal;
use crate::start_up;

/// One planned restart of a running daemon.
pub struct PlannedRestart<'a> {
    /// The record before the change.
    pub record: &'a Record,
    /// The change.
    pub plan: &'a NodePlan,
    /// The daemon as it runs now.
    pub daemon: &'a Daemon,
    /// Its command line.
    pub arguments: Arguments,
    /// Whether it has any running pod.
    pub has_pods: bool,
    /// The handlers that running pods asked for by name.
    pub handlers_in_use: BTreeSet<String>,
}

impl PlannedRestart<'_> {
    /// Whether the node has no service manager, so that a person restarts the whole node. That ends
    /// its pods anyway, and the status says so.
    pub fn is_left_to_a_person(&self) -> bool {
        self.daemon.service().is_some_and(|service| service.manager == Manager::Person)
    }

    /// Whether the plan writes to the daemon's unit. The daemon's command is then made anew from
    /// the running one, and can be checked only after systemd has reloaded the unit.
    pub fn writes_unit(&self) -> bool {
        self.plan.config_swaps().iter().any(|swap| swap.path().starts_with(UNITS))
    }

    /// The release that the restart will run.
    pub fn release(&self) -> Release {
        self.plan.successor.as_ref().unwrap_or(&self.daemon.binary).version.release()
    }

    /// Links that are missing now, and that the change puts back before the restart.
    pub fn returning_links(&self) -> Vec<Utf8PathBuf> {
        let returning = self.plan.links.iter().filter_map(|swap| match swap {
            Swap::Link { path, before: None, after: Some(_) } => Some(path.clone()),
            _ => None,
        });
        returning.collect()
    }

    /// If the change moves someone else's files aside, the target that it gives each link. Empty for
    /// any other change.
    pub fn links_after_takeover(&self) -> BTreeMap<Utf8PathBuf, Option<Utf8PathBuf>> {
        if !self.plan.links.iter().any(|swap| matches!(swap, Swap::MoveAside { .. })) {
            return BTreeMap::new();
        }
        let links = self.plan.links.iter().filter_map(|swap| match swap {
            Swap::Link { path, after, .. } => Some((path.clone(), after.clone())),
            _ => None,
        });
        links.collect()
    }

    fn handlers(&self) -> ComparedHandlers {
        let next = &self.plan.next;
        let payloads = self.record.runtimes.values().chain(next.runtimes.values());
        let written =
            payloads.flat_map(|payload| &payload.handlers).filter(|handler| handler.is_installed());
        ComparedHandlers {
            in_use: self.handlers_in_use.clone(),
            ours: written.map(|handler| handler.name.to_string()).collect(),
            is_default_ours: self.record.has_default_handler() || next.has_default_handler(),
        }
    }

    /// Compares the daemon's version on the disk with the one that is `running`, since a package
    /// upgrade may have replaced the binary.
    ///
    /// # Errors
    ///
    /// If that release would lose the pods.
    pub fn in_release(&self, running: Version) -> Result<(), UnloadedEdit> {
        if !self.has_pods {
            return Ok(());
        }
        let on_disk = self.daemon.binary.version;
        match self.daemon.engine {
            Engine::Containerd { .. } => unloaded::in_containerds_release(running, on_disk),
            Engine::Crio { .. } => unloaded::in_crios_release(running, on_disk),
        }
    }

    /// Compares the running CRI-O's config with what `crio config` has `printed` of the next one.
    ///
    /// # Errors
    ///
    /// With the first setting that running pods depend on, and that someone else has changed.
    pub fn in_crio(
        &self,
        loaded: &Table,
        printed: &str,
        environment: &BTreeMap<String, String>,
        is_same_path: impl Fn(&Utf8Path, &Utf8Path) -> bool,
    ) -> Result<(), UnloadedEdit> {
        let next = unloaded::crio_settings(printed);
        let is_overruled = |key: &str| unloaded::overrules_crio(&self.arguments, environment, key);
        unloaded::in_crio(loaded, &next, &self.handlers(), is_overruled, is_same_path)
    }

    /// Compares containerd's paths, and the settings and handlers of its CRI plugin.
    ///
    /// # Errors
    ///
    /// With the first setting that running pods depend on, and that someone else has changed.
    pub fn in_containerd(
        &self,
        loaded: &LoadedContainerd,
        next: &RehearsedContainerd<'_>,
        is_same_path: impl Fn(&Utf8Path, &Utf8Path) -> bool,
    ) -> Result<(), UnloadedEdit> {
        let is_embedded = self.daemon.service().is_some_and(|service| service.embedded);
        let is_blank = self.arguments.0.iter().all(|word| word.trim().is_empty());
        let command_line = if is_embedded && is_blank {
            DaemonCommandLine::Hidden
        } else {
            DaemonCommandLine::Known(&self.arguments)
        };
        unloaded::in_places(loaded, next.dump, &command_line, is_same_path)?;
        match &next.loaded {
            Some(rehearsed) => unloaded::in_cri_settings(loaded, rehearsed, &self.handlers()),
            None => Ok(()),
        }
    }

    /// Compares containerd's default snapshotter. `image_store` is the folder of the one that runs.
    ///
    /// # Errors
    ///
    /// If someone else has changed it. A default that we set, or put back, is no such edit.
    pub fn in_snapshotter(
        &self,
        loaded: &LoadedContainerd,
        next: &RehearsedContainerd<'_>,
        image_store: Option<&str>,
    ) -> Result<(), UnloadedEdit> {
        match self.snapshotter_to_compare(next) {
            Some(name) => unloaded::in_snapshotter(loaded, image_store, next.dump, name),
            None => Ok(()),
        }
    }

    /// The next default snapshotter, unless it is not known or the change is what decides it.
    pub fn snapshotter_to_compare<'n>(&self, next: &RehearsedContainerd<'n>) -> Option<&'n str> {
        let records = [self.record, &self.plan.next];
        let is_ours = records.iter().any(|record| record.default_snapshotter().is_some());
        if is_ours { None } else { next.snapshotter }
    }

    /// Looks for edits in the templates that a distribution renders containerd's config from.
    /// `edited_text` gives a file only if it has changed since the daemon started: in an older one, a
    /// line that was never rendered is one that a condition leaves out.
    ///
    /// # Errors
    ///
    /// With the first setting that running pods depend on, and that has not been rendered.
    pub fn in_templates(
        &self,
        next: &RehearsedContainerd<'_>,
        edited_text: impl Fn(&Utf8Path) -> Option<String>,
    ) -> Result<(), UnloadedEdit> {
        if let Engine::Containerd { config, generator: Some(generator), .. } = &self.daemon.engine
            && distribution::generating(&self.daemon.engine).is_some_and(|row| row.has_templates)
        {
            for template in generator.sources(config) {
                in_template(&template, &edited_text(&template).unwrap_or_default(), next.dump)?;
            }
        }
        Ok(())
    }

    /// The files of the distribution's own settings, if it generates containerd's config from any.
    ///
    /// # Errors
    ///
    /// If their folder of drop-ins cannot be listed.
    pub fn settings_files(&self, files: &dyn NodeFiles) -> Result<Vec<Utf8PathBuf>, Refusal> {
        match self.distribution().and_then(|row| row.settings) {
            Some(main) => start_up::settings_files(files, main.into()),
            None => Ok(Vec::new()),
        }
    }

    /// The distribution that generates containerd's config. Its unit decides where it can, since the
    /// path of a moved data directory need not tell RKE2 from k3s.
    fn distribution(&self) -> Option<Distribution> {
        let by_config = distribution::generating(&self.daemon.engine)?;
        let unit = self.daemon.service().map_or("", |service| service.name.as_str());
        let mut with_settings = distribution::all().filter(|row| row.settings.is_some());
        Some(with_settings.find(|row| row.units.contains(&unit)).unwrap_or(by_config))
    }

    /// Finds a setting that running pods depend on, and that someone has deleted from a
    /// distribution's templates or settings. `has_changed` says whether a file or a folder has
    /// changed since the daemon started. If none has, no file is read.
    ///
    /// # Errors
    ///
    /// If one of the distribution's files cannot be read.
    pub fn deleted_setting(
        &self,
        loaded: &LoadedContainerd,
        files: &dyn NodeFiles,
        has_changed: impl Fn(&Utf8Path) -> bool,
    ) -> Result<Option<UnloadedEdit>, Refusal> {
        let Engine::Containerd { config, generator: Some(generator), .. } = &self.daemon.engine
        else {
            return Ok(None);
        };
        let (Some(row), Some(service)) = (self.distribution(), self.daemon.service()) else {
            return Ok(None);
        };
        // With no service manager, no file shows the distribution's flags.
        if !row.has_templates || self.is_left_to_a_person() {
            return Ok(None);
        }
        let ComparedHandlers { in_use: mut needed, ours, .. } = self.handlers();
        needed.insert(loaded.default_handler.clone());
        needed.retain(|name| !ours.contains(name));
        let sources = Sources { files, row, generator, config, unit: &service.name };
        deleted::find(&sources, &needed, has_changed)
    }

    /// Looks for edits in one of the [files of settings](Self::settings_files), which has
    /// changed to `text` since the daemon started.
    ///
    /// # Errors
    ///
    /// With the first setting that running pods depend on, and that has not been loaded.
    pub fn in_settings(
        &self,
        loaded: &LoadedContainerd,
        next: &RehearsedContainerd<'_>,
        path: &Utf8Path,
        text: &str,
    ) -> Result<(), UnloadedEdit> {
        let Engine::Containerd { config, .. } = &self.daemon.engine else { return Ok(()) };
        let settings = LoadedSettings {
            config,
            snapshotter: next.snapshotter,
            default_handler: &loaded.default_handler,
        };
        in_settings(path, text, &settings)
    }

    /// The pause image that the restart would switch to, if it is a new one and the node has pods.
    /// That image must then be on the node, or be pulled.
    pub fn new_pause_image<'n>(
        &self,
        loaded: &LoadedContainerd,
        next: &RehearsedContainerd<'n>,
    ) -> Option<&'n str> {
        let is_new = loaded.sandbox_image.as_deref() != next.sandbox_image;
        if self.has_pods && is_new { next.sandbox_image } else { None }
    }
}
