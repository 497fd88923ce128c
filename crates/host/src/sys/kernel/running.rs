//! The running kernel. Modules are loaded and unloaded with the node's own kmod programs, since
//! those know how the node's modules are compressed.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use shimwright_api::Name;
use shimwright_node_plan::facts::KernelModules;
use shimwright_node_plan::modules::fitness::{
    Build, KernelRequirements, Misfit, enforces_signatures,
};
use shimwright_node_plan::modules::order::{ModuleAction, put_holders_first};
use shimwright_node_plan::program::Program;
use shimwright_node_plan::record::{Module, format};
use tokio::time::{Instant, sleep};

use super::{firmware, signature};
use crate::interface::cause::{Cause, in_context};
use crate::interface::error::Error;
use crate::sys::on_node::run_on_node;
use crate::sys::root::{Root, failed};

pub(crate) const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const MODULES: &str = "/sys/module";
const SIG_ENFORCE: &str = "/sys/module/module/parameters/sig_enforce";
const LOCKDOWN: &str = "/sys/kernel/security/lockdown";
/// How a signed file ends, unless it is compressed.
const SIGNATURE_TRAILER: &[u8] = b"~Module signature appended~\n";
/// The list of the modules that we have loaded. A reboot clears it, as it does the modules.
const LOADED: &str = "/run/shimwright-modules.json";
/// How long a kmod program may take. A driver may load firmware, and probe its hardware.
const PATIENCE: Duration = Duration::from_secs(120);
/// How long to wait for a module to fall out of use. Onload's control plane stays for 30 s after
/// its last user.
const LINGER: Duration = Duration::from_secs(40);
const ASK_EVERY: Duration = Duration::from_millis(200);

pub(crate) struct Kernel<'a> {
    root: &'a Root,
    pub(crate) release: String,
}

/// What we have loaded since the node booted.
#[derive(Default, Serialize, Deserialize)]
struct Loaded {
    runtimes: BTreeMap<Name, Vec<Entry>>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    module: Module,
    /// The inode of the module's folder in sysfs, which is new at each load. `None` during the
    /// load.
    instance: Option<u64>,
}

/// What keeps a module loaded.
enum Use {
    Modules(Vec<String>),
    References(usize),
}

pub(crate) fn kernel_release() -> Result<String, Error> {
    let path = Utf8Path::new("/proc/sys/kernel/osrelease");
    Ok(std::fs::read_to_string(path).map_err(failed("read", path))?.trim().to_owned())
}

fn folder_of(module: &str) -> Utf8PathBuf {
    Utf8Path::new(MODULES).join(module)
}

impl<'a> Kernel<'a> {
    /// The kernel that `root` runs on. `None` in a root at rest.
    pub(crate) fn of(root: &'a Root) -> Result<Option<Self>, Error> {
        if root.is_at_rest() || !root.exists(BOOT_ID) {
            return Ok(None);
        }
        Ok(Some(Self { root, release: kernel_release()? }))
    }

    fn has(&self, module: &str) -> bool {
        self.instance(module).is_some()
    }

    fn instance(&self, module: &str) -> Option<u64> {
        self.root.metadata(&folder_of(module)).map(|folder| folder.ino())
    }

    /// The modules that we have loaded, less those that someone has unloaded or replaced since.
    fn loaded(&self) -> Result<Loaded, Error> {
        let mut loaded: Loaded = format::load(self.root, LOADED.into())?.unwrap_or_default();
        let is_there = |entry: &Entry| {
            self.instance(&entry.module.name)
                .is_some_and(|now| entry.instance.is_none_or(|recorded| recorded == now))
        };
        for entries in loaded.runtimes.values_mut() {
            entries.retain(is_there);
        }
        loaded.runtimes.retain(|_, entries| !entries.is_empty());
        Ok(loaded)
    }

    fn save(&self, loaded: &Loaded) -> Result<(), Error> {
        if loaded.runtimes.values().all(Vec::is_empty) {
            return self.root.remove(LOADED.into());
        }
        self.root.write(LOADED.into(), &format::text(LOADED.into(), loaded)?)
    }

    /// What is loaded now.
    pub(crate) fn modules(&self) -> Result<KernelModules, Error> {
        let modules_of =
            |entries: Vec<Entry>| entries.into_iter().map(|entry| entry.module).collect();
        let ours = self.loaded()?.runtimes.into_iter();
        Ok(KernelModules {
            release: self.release.clone(),
            loaded: self.root.names(MODULES.into())?.into_iter().collect(),
            ours: ours.map(|(runtime, entries)| (runtime, modules_of(entries))).collect(),
            firmware_path: firmware::search_path(self.root)?,
        })
    }

    /// Unloads and loads modules for a runtime. What can be checked is checked before the first
    /// goes.
    pub(crate) async fn carry_out(
        &self,
        runtime: &Name,
        mut actions: Vec<ModuleAction<'_>>,
    ) -> Result<(), Error> {
        put_holders_first(&mut actions, |module| {
            self.root.names(&folder_of(module).join("holders")).unwrap_or_default()
        });
        for action in &actions {
            if let ModuleAction::Displace(name) = action {
                let failure = "is loaded, and the node has no copy to put back; unload it yourself";
                self.kmod(name, failure, "modinfo", &[name]).await?;
            }
        }
        self.ensure_loadable(&actions).await?;
        let going = self.wait_until_unused(&actions).await?;
        for action in &actions {
            match action {
                ModuleAction::Unload(name)
                | ModuleAction::Release(name)
                | ModuleAction::Displace(name) => {
                    if going.contains(&name) {
                        self.unload(name).await?;
                    }
                    let mut loaded = self.loaded()?;
                    for entries in loaded.runtimes.values_mut() {
                        entries.retain(|entry| entry.module.name != *name);
                    }
                    self.save(&loaded)?;
                }
                // An upgrade of the OS may have taken the node's own module away.
                ModuleAction::Restore(name)
                    if self.kmod(name, "", "modinfo", &[name]).await.is_err() =>
                {
                    tracing::warn!(module = name, "the node no longer has one of its own");
                }
                ModuleAction::Restore(name) => {
                    tracing::info!(module = name, "loading the node's own");
                    self.kmod(name, "of the node's own did not load", "modprobe", &[name]).await?;
                }
                ModuleAction::Load(module) => self.load(runtime, module).await?,
                ModuleAction::SetFirmwarePath(path) => firmware::set_search_path(self.root, path)?,
            }
        }
        Ok(())
    }

    /// Fails if the kernel can be seen to refuse a new module. Unloading a driver takes its devices
    /// down, so that should not be done for a replacement that will not load.
    async fn ensure_loadable(&self, actions: &[ModuleAction<'_>]) -> Result<(), Error> {
        if !actions
            .iter()
            .any(|action| matches!(action, ModuleAction::Unload(_) | ModuleAction::Displace(_)))
        {
            return Ok(());
        }
        let read = |path: &str| self.root.text(path.into()).ok().flatten().unwrap_or_default();
        let needs_signature = enforces_signatures(&read(SIG_ENFORCE), &read(LOCKDOWN));
        for action in actions {
            let ModuleAction::Load(module) = action else { continue };
            let sample = self.sample_for(module).await;
            let requirements = KernelRequirements {
                release: &self.release,
                sample: sample.as_ref(),
                needs_signature,
            };
            let refuse = |misfit: Misfit| {
                let why = in_context("did not load, and nothing was unloaded for it", misfit);
                Error::Module(module.name.clone(), why)
            };
            requirements.check(&self.build_of(&module.file).await).map_err(refuse)?;
            if (needs_signature || self.is_name_taken(module).await)
                && let Some(misfit) = signature::objection_to(self.root, &module.file)?
            {
                return Err(refuse(misfit));
            }
        }
        Ok(())
    }

    /// How the node's own module of this name was built, or else one that the module replaces.
    async fn sample_for(&self, module: &Module) -> Option<Build> {
        for name in std::iter::once(&module.name).chain(&module.replaces) {
            let own = self.printed("modinfo", &["-F", "filename", name.as_str()]).await;
            if own.starts_with('/') {
                return Some(self.build_of(own.trim().into()).await);
            }
        }
        None
    }

    /// Whether a loaded module has the name inside the module's file, which the kernel goes by.
    async fn is_name_taken(&self, module: &Module) -> bool {
        let name = self.printed("modinfo", &["-F", "name", module.file.as_str()]).await;
        // A built-in module may have a folder too, but has no state and does not hold its name.
        let state = folder_of(&module.name).join("initstate");
        name.trim() == module.name && self.root.exists(state)
    }

    async fn build_of(&self, file: &Utf8Path) -> Build {
        let versions = self.printed("modprobe", &["--dump-modversions", file.as_str()]).await;
        let layout = versions.lines().find_map(|line| line.strip_suffix("module_layout"));
        let is_signed = match file.extension() {
            Some("ko") => (self.root.local(file).and_then(std::fs::read))
                .is_ok_and(|content| content.ends_with(SIGNATURE_TRAILER)),
            _ => !self.printed("modinfo", &["-F", "sig_id", file.as_str()]).await.is_empty(),
        };
        Build {
            vermagic: self.printed("modinfo", &["-F", "vermagic", file.as_str()]).await,
            layout: layout.map(|checksum| checksum.trim().to_owned()),
            is_signed,
        }
    }

    /// What a kmod program prints, or nothing if it fails.
    pub(super) async fn printed(&self, program: &str, arguments: &[&str]) -> String {
        let output = self.ask("", "", program, arguments).await.unwrap_or_default();
        String::from_utf8_lossy(&output).into_owned()
    }

    async fn load(&self, runtime: &Name, module: &Module) -> Result<(), Error> {
        for need in module.needs.iter().filter(|need| !self.has(need)) {
            let failure = format!("needs {need}, which neither its image nor the node can supply");
            self.kmod(&module.name, &failure, "modprobe", &["--", need]).await?;
        }
        tracing::info!(module = module.name, "loading");
        // The entry is saved before the load, so that an undo after a crash knows that the module
        // is ours.
        let mut loaded = self.loaded()?;
        loaded
            .runtimes
            .entry(runtime.clone())
            .or_default()
            .push(Entry { module: module.clone(), instance: None });
        self.save(&loaded)?;
        let words = module.parameters.iter().map(String::as_str);
        let arguments: Vec<_> = [module.file.as_str()].into_iter().chain(words).collect();
        let result = self
            .kmod(
                &module.name,
                "did not load (`dmesg` on the node may say more)",
                "insmod",
                &arguments,
            )
            .await;
        let entries = loaded.runtimes.entry(runtime.clone()).or_default();
        entries.pop();
        if result.is_ok()
            && let Some(instance) = self.instance(&module.name)
        {
            entries.push(Entry { module: module.clone(), instance: Some(instance) });
        }
        result.and(self.save(&loaded))
    }

    pub(super) async fn unload(&self, module: &str) -> Result<(), Error> {
        tracing::info!(module, "unloading");
        self.kmod(module, "did not unload", "rmmod", &[module]).await
    }

    /// Returns the modules that can be unloaded, and unloads none. It fails if a module that must
    /// go stays in use. One that is only released may stay.
    pub(super) async fn wait_until_unused<'s>(
        &self,
        actions: &'s [ModuleAction<'_>],
    ) -> Result<Vec<&'s String>, Error> {
        let deadline = Instant::now() + LINGER;
        'again: loop {
            let mut going = Vec::new();
            for action in actions {
                let (ModuleAction::Unload(name)
                | ModuleAction::Release(name)
                | ModuleAction::Displace(name)) = action
                else {
                    continue;
                };
                let user = match self.use_of(name, &going)? {
                    None => {
                        going.push(name);
                        continue;
                    }
                    Some(_) if matches!(action, ModuleAction::Release(_)) => continue,
                    Some(Use::References(_)) if Instant::now() < deadline => {
                        sleep(ASK_EVERY).await;
                        continue 'again;
                    }
                    Some(Use::References(count)) => format!("open files or devices ({count})"),
                    Some(Use::Modules(holders)) => format!("the module {}", holders.join(" and ")),
                };
                return Err(Error::ModuleBusy(name.clone(), user));
            }
            return Ok(going);
        }
    }

    /// What keeps `module` loaded, apart from the modules that are `going` too.
    fn use_of(&self, module: &str, going: &[&String]) -> Result<Option<Use>, Error> {
        let folder = folder_of(module);
        let Some(count) = self.root.text(&folder.join("refcnt"))? else {
            let why = "cannot be unloaded, since it is built in or the kernel unloads nothing";
            return Err(Error::Module(module.to_owned(), why.into()));
        };
        let mut holders = self.root.names(&folder.join("holders"))?;
        let references = count.trim().parse().unwrap_or(0_usize).saturating_sub(holders.len());
        holders.retain(|holder| !going.contains(&holder));
        holders.sort();
        if !holders.is_empty() {
            Ok(Some(Use::Modules(holders)))
        } else if references > 0 {
            Ok(Some(Use::References(references)))
        } else {
            Ok(None)
        }
    }

    /// The names of the modules that a file depends on.
    pub(crate) async fn dependencies(
        &self,
        module: &str,
        file: &Utf8Path,
    ) -> Result<Vec<String>, Error> {
        let arguments = ["-F", "depends", file.as_str()];
        let listed = self.ask(module, "cannot be read", "modinfo", &arguments).await?;
        let listed = String::from_utf8_lossy(&listed).replace('-', "_");
        Ok(listed.split([',', '\n']).filter(|name| !name.is_empty()).map(str::to_owned).collect())
    }

    /// Like [`Self::ask`], for a program whose output does not matter.
    pub(super) async fn kmod(
        &self,
        module: &str,
        failure: &str,
        program: &str,
        arguments: &[&str],
    ) -> Result<(), Error> {
        self.ask(module, failure, program, arguments).await.map(drop)
    }

    /// Runs a kmod program on the node, and returns its output. `module` and `failure` start the
    /// error's message.
    async fn ask(
        &self,
        module: &str,
        failure: &str,
        program: &str,
        arguments: &[&str],
    ) -> Result<Vec<u8>, Error> {
        let command =
            Program::new(program.into(), arguments.iter().map(|word| (*word).to_owned()).collect());
        run_on_node(&command, self.root, &[], PATIENCE).await.map_err(|failed_run| {
            let cause: Cause = if failed_run.last_words.is_empty() {
                failed_run.of_command(program).into()
            } else {
                failed_run.last_words.into()
            };
            Error::Module(module.to_owned(), in_context(failure, cause))
        })
    }
}
