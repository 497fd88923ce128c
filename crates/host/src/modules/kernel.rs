//! The running kernel. The node's own kmod programs change it, since they know its compression.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use shimwright_api::Name;
use tokio::time::{Instant, sleep};

use super::Module;
use super::fitness::{Build, Demands, enforces_signatures};
use super::steps::Step;
use crate::host::BOOT_ID;
use crate::root::Root;
use crate::service::on_node::Program;
use crate::{Error, record};

const MODULES: &str = "/sys/module";
const SIG_ENFORCE: &str = "/sys/module/module/parameters/sig_enforce";
const LOCKDOWN: &str = "/sys/kernel/security/lockdown";
/// How a signed file ends, unless it is compressed.
const SIGNATURE_TRAILER: &[u8] = b"~Module signature appended~\n";
/// It is gone after a reboot, as the modules are.
const LOADED: &str = "/run/shimwright-modules.json";
/// A driver may load firmware, and probe its hardware.
const PATIENCE: Duration = Duration::from_secs(120);
/// Onload's control plane stays for 30 s after its last user.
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
    /// The inode of its folder in sysfs, which is new at each load. `None` until that has ended.
    instance: Option<u64>,
}

/// What keeps a module loaded.
enum Use {
    Modules(Vec<String>),
    References(usize),
}

fn folder_of(module: &str) -> Utf8PathBuf {
    Utf8Path::new(MODULES).join(module)
}

impl<'a> Kernel<'a> {
    /// `None` in a root at rest.
    pub(crate) fn of(root: &'a Root) -> Result<Option<Self>, Error> {
        (root.exists(BOOT_ID) && !root.is_at_rest())
            .then(|| Ok(Self { root, release: crate::placement::kernel()? }))
            .transpose()
    }

    pub(super) fn has(&self, module: &str) -> bool {
        self.instance(module).is_some()
    }

    fn instance(&self, module: &str) -> Option<u64> {
        self.root.metadata(&folder_of(module)).map(|it| it.ino())
    }

    /// Without those that someone has unloaded since, whatever they loaded in their place.
    fn loaded(&self) -> Result<Loaded, Error> {
        let mut loaded: Loaded = record::load(self.root, LOADED.into())?.unwrap_or_default();
        let is_there = |entry: &Entry| {
            self.instance(&entry.module.name)
                .is_some_and(|now| entry.instance.is_none_or(|it| it == now))
        };
        loaded.runtimes.values_mut().for_each(|it| it.retain(is_there));
        loaded.runtimes.retain(|_, it| !it.is_empty());
        Ok(loaded)
    }

    fn save(&self, loaded: &Loaded) -> Result<(), Error> {
        if loaded.runtimes.values().all(Vec::is_empty) {
            return self.root.remove(LOADED.into());
        }
        self.root.write(LOADED.into(), &record::text(LOADED.into(), loaded)?)
    }

    pub(super) fn ours(&self, runtime: &Name) -> Result<Vec<Module>, Error> {
        let entries = self.loaded()?.runtimes.remove(runtime).unwrap_or_default();
        Ok(entries.into_iter().map(|it| it.module).collect())
    }

    pub(super) async fn carry_out(
        &self,
        runtime: &Name,
        steps: Vec<Step<'_>>,
    ) -> Result<(), Error> {
        for step in &steps {
            if let Step::Displace(name) = step {
                let failure = "is loaded, and the node has no copy to put back; unload it yourself";
                self.kmod(name, failure, "modinfo", &[name]).await?;
            }
        }
        self.ensure_loadable(&steps).await?;
        let going = self.wait_until_unused(&steps).await?;
        for step in &steps {
            match step {
                Step::Unload(name) | Step::Release(name) | Step::Displace(name) => {
                    if going.contains(&name) {
                        tracing::info!(module = name, "unloading");
                        self.kmod(name, "did not unload", "rmmod", &[name.as_str()]).await?;
                    }
                    let mut loaded = self.loaded()?;
                    loaded
                        .runtimes
                        .values_mut()
                        .for_each(|it| it.retain(|it| it.module.name != *name));
                    self.save(&loaded)?;
                }
                // An upgrade of the OS may have taken it away.
                Step::Restore(name) if self.kmod(name, "", "modinfo", &[name]).await.is_err() => {
                    tracing::warn!(module = name, "the node no longer has one of its own");
                }
                Step::Restore(name) => {
                    tracing::info!(module = name, "loading the node's own");
                    self.kmod(name, "of the node's own did not load", "modprobe", &[name]).await?;
                }
                Step::Load(module) => self.load(runtime, module).await?,
            }
        }
        Ok(())
    }

    /// A driver that is unloaded takes its devices down, so a refusal is foreseen where it can be.
    async fn ensure_loadable(&self, steps: &[Step<'_>]) -> Result<(), Error> {
        if !steps.iter().any(|step| matches!(step, Step::Unload(_) | Step::Displace(_))) {
            return Ok(());
        }
        let read = |path: &str| self.root.text(path.into()).ok().flatten().unwrap_or_default();
        let needs_signature = enforces_signatures(&read(SIG_ENFORCE), &read(LOCKDOWN));
        for step in steps {
            let Step::Load(module) = step else { continue };
            let own = self.printed("modinfo", &["-F", "filename", &module.name]).await;
            let sample = match own.trim() {
                file if file.starts_with('/') => Some(self.build_of(file.into()).await),
                _ => None,
            };
            let demands =
                Demands { release: &self.release, sample: sample.as_ref(), needs_signature };
            demands.check(&self.build_of(&module.file).await).map_err(|misfit| {
                let why = format!("did not load, and nothing was unloaded for it: {misfit}");
                Error::Module(module.name.clone(), why)
            })?;
        }
        Ok(())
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

    /// Nothing, if the node's program cannot tell.
    async fn printed(&self, program: &str, arguments: &[&str]) -> String {
        let output = self.ask("", "", program, arguments).await.unwrap_or_default();
        String::from_utf8_lossy(&output).into_owned()
    }

    async fn load(&self, runtime: &Name, module: &Module) -> Result<(), Error> {
        for need in module.needs.iter().filter(|it| !self.has(it)) {
            let failure = format!("needs {need}, which neither its image nor the node can supply");
            self.kmod(&module.name, &failure, "modprobe", &["--", need]).await?;
        }
        tracing::info!(module = module.name, "loading");
        // First, so that whoever undoes this knows the module for ours.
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
        let instance = self.instance(&module.name).filter(|_| result.is_ok());
        entries.extend(instance.map(|it| Entry { module: module.clone(), instance: Some(it) }));
        result.and(self.save(&loaded))
    }

    /// Gives the modules that can be unloaded. Nothing is touched unless all that must be can.
    async fn wait_until_unused<'s>(&self, steps: &'s [Step<'_>]) -> Result<Vec<&'s String>, Error> {
        let deadline = Instant::now() + LINGER;
        'again: loop {
            let mut going = Vec::new();
            for step in steps {
                let (Step::Unload(name) | Step::Release(name) | Step::Displace(name)) = step else {
                    continue;
                };
                let user = match self.use_of(name, &going)? {
                    None => {
                        going.push(name);
                        continue;
                    }
                    Some(_) if matches!(step, Step::Release(_)) => continue,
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

    fn use_of(&self, module: &str, going: &[&String]) -> Result<Option<Use>, Error> {
        let folder = folder_of(module);
        let Some(count) = self.root.text(&folder.join("refcnt"))? else {
            let why = "cannot be unloaded, since it is built in or the kernel unloads nothing";
            return Err(Error::Module(module.to_owned(), why.to_owned()));
        };
        let mut holders = self.root.names(&folder.join("holders"))?;
        let references = count.trim().parse().unwrap_or(0_usize).saturating_sub(holders.len());
        holders.retain(|it| !going.contains(&it));
        holders.sort();
        Ok(match references {
            _ if !holders.is_empty() => Some(Use::Modules(holders)),
            0 => None,
            count => Some(Use::References(count)),
        })
    }

    /// The names of the modules that a file depends on.
    pub(super) async fn dependencies(
        &self,
        module: &str,
        file: &Utf8Path,
    ) -> Result<Vec<String>, Error> {
        let arguments = ["-F", "depends", file.as_str()];
        let listed = self.ask(module, "cannot be read", "modinfo", &arguments).await?;
        let listed = String::from_utf8_lossy(&listed).replace('-', "_");
        Ok(listed.split([',', '\n']).filter(|it| !it.is_empty()).map(str::to_owned).collect())
    }

    async fn kmod(
        &self,
        module: &str,
        failure: &str,
        program: &str,
        arguments: &[&str],
    ) -> Result<(), Error> {
        self.ask(module, failure, program, arguments).await.map(drop)
    }

    async fn ask(
        &self,
        module: &str,
        failure: &str,
        program: &str,
        arguments: &[&str],
    ) -> Result<Vec<u8>, Error> {
        let command =
            Program::new(program.into(), arguments.iter().map(|it| (*it).to_owned()).collect());
        command.run(self.root, &[], PATIENCE).await.map_err(|it| {
            let cause = if it.last_words.is_empty() {
                format!("{program} {}", it.cause)
            } else {
                it.last_words
            };
            Error::Module(module.to_owned(), format!("{failure}: {cause}"))
        })
    }
}
