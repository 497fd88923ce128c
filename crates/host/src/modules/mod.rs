//! A runtime's kernel modules: which it is to have, and the way there and back.

mod fitness;
mod image;
mod kernel;
mod steps;

use std::collections::BTreeSet;

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};
use shimwright_api::{Name, Payload, Pin};

pub(crate) use self::image::IN_REVISION;
pub(crate) use self::kernel::Kernel;
use crate::attempts::Attempts;
use crate::inventory::Inventory;
use crate::lock::Lock;
use crate::record::Record;
use crate::root::Root;
use crate::{Change, Error, Host};

/// The modules of one runtime, in the order in which they are loaded.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Loadout {
    /// The release that they were built for.
    kernel: String,
    /// Its tag is not resolved again for as long as the image's name stays.
    pub(crate) image: Pin,
    modules: Vec<Module>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Module {
    /// As the kernel has it.
    name: String,
    file: Utf8PathBuf,
    sha256: String,
    /// As `insmod` takes them.
    parameters: Vec<String>,
    role: Role,
    /// The modules that it depends on and the image lacks, which the node must have.
    needs: Vec<String>,
    /// Whether the node's own module of this name made way for it, and is to come back.
    displaces: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Role {
    /// A listed one needs it, and any module of its name will do.
    Dependency,
    Listed,
    /// It is listed with `replaceInTree`.
    Replacement,
}

/// One runtime's modules, before and after a change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shift {
    runtime: Name,
    kernel: String,
    /// Only those that were loaded, since no more is owed on the way back.
    before: Vec<Module>,
    after: Vec<Module>,
    /// The node's own modules that either side replaces.
    displaced: BTreeSet<String>,
}

impl Loadout {
    fn for_kernel(&self, kernel: &Kernel<'_>) -> &[Module] {
        if self.kernel == kernel.release { &self.modules } else { &[] }
    }
}

impl Shift {
    fn new(
        kernel: &Kernel<'_>,
        runtime: &Name,
        before: Option<&Loadout>,
        after: Option<&Loadout>,
    ) -> Result<Self, Error> {
        let ours = kernel.ours(runtime)?;
        let [mut before, mut after] =
            [before, after].map(|it| it.map_or(Vec::new(), |it| it.for_kernel(kernel).to_vec()));
        let mut displaced: BTreeSet<_> = before
            .iter()
            .chain(&ours)
            .filter(|it| it.displaces)
            .map(|it| it.name.clone())
            .collect();
        for module in &mut after {
            if module.role == Role::Replacement
                && kernel.has(&module.name)
                && ours.iter().all(|it| it.name != module.name)
            {
                displaced.insert(module.name.clone());
            }
            module.displaces = displaced.contains(&module.name);
        }
        before.retain(|module| ours.iter().any(|it| it.is_same(module)));
        Ok(Self {
            runtime: runtime.clone(),
            kernel: kernel.release.clone(),
            before,
            after,
            displaced,
        })
    }

    pub(crate) async fn make(&self, root: &Root) -> Result<(), Error> {
        self.settle(root, &self.after).await
    }

    /// If the old ones do not load either, the node at least gets its own back.
    pub(crate) async fn unmake(&self, root: &Root) -> Result<(), Error> {
        let result = self.settle(root, &self.before).await;
        if matches!(result, Err(Error::Module(..))) {
            drop(self.settle(root, &[]).await);
        }
        result
    }

    /// It goes by what is loaded now, so it can be cut short and run again.
    async fn settle(&self, root: &Root, goal: &[Module]) -> Result<(), Error> {
        let Some(kernel) = Kernel::of(root)?.filter(|it| it.release == self.kernel) else {
            return Ok(());
        };
        kernel.carry_out(&self.runtime, self.steps(&kernel, goal)?).await
    }

    fn steps<'a>(
        &'a self,
        kernel: &Kernel<'_>,
        goal: &'a [Module],
    ) -> Result<Vec<steps::Step<'a>>, Error> {
        let displaced = self.displaced.iter().map(String::as_str).collect();
        steps::between(&kernel.ours(&self.runtime)?, goal, &displaced, |it| kernel.has(it))
    }

    pub(crate) fn loads_anything(&self) -> bool {
        !self.after.is_empty()
    }

    /// The names of the modules that it is to have.
    pub(crate) fn names(&self) -> String {
        Vec::from_iter(self.after.iter().map(|it| it.name.as_str())).join(", ")
    }
}

impl Record {
    /// The runtime, other than `asker`, that lists a module.
    fn owner_of(&self, module: &str, asker: &Name) -> Option<&Name> {
        let lists = |it: &Loadout| {
            it.modules.iter().any(|it| it.name == module && it.role != Role::Dependency)
        };
        self.modules.iter().find(|it| it.0 != asker && lists(it.1)).map(|it| it.0)
    }
}

impl Host {
    /// Notes in `next` the modules that were staged for a change. `None` if nothing is to be done.
    pub(crate) fn shift_modules(
        &self,
        next: &mut Record,
        change: &Change,
    ) -> Result<Option<Shift>, Error> {
        let (runtime, before) = (change.name(), next.modules.remove(change.name()));
        let mut after = None;
        if let Some(payload) = change.payload().filter(|it| !it.kernel_modules.is_empty()) {
            let directory = self.place(next, runtime, payload)?.own_directory();
            after = Inventory::load(&self.root, &directory).and_then(|it| it.origin.modules);
        }
        if before.is_none() && after.is_none() {
            return Ok(None);
        }
        let Some(kernel) = Kernel::of(&self.root)? else { return Ok(None) };
        let shift = Shift::new(&kernel, runtime, before.as_ref(), after.as_ref())?;
        for module in shift.after.iter().filter(|it| it.role != Role::Dependency) {
            if let Some(other) = next.owner_of(&module.name, runtime) {
                return Err(Error::Module(
                    module.name.clone(),
                    format!("belongs to the runtime {other}"),
                ));
            }
        }
        next.modules.extend(after.map(|it| {
            (
                runtime.clone(),
                Loadout { modules: shift.after.clone(), kernel: kernel.release.clone(), ..it },
            )
        }));
        let is_idle = shift.steps(&kernel, &shift.after)?.is_empty();
        Ok((!is_idle).then_some(shift))
    }

    pub(crate) fn prove_modules(
        &self,
        record: &Record,
        name: &Name,
        payload: &Payload,
    ) -> Result<(), Error> {
        let Some(kernel) = Kernel::of(&self.root)? else { return Ok(()) };
        let Some(set) = payload.modules_for(&kernel.release) else { return Ok(()) };
        let ours = kernel.ours(name)?;
        let wanted = record.modules.get(name).filter(|it| it.kernel == kernel.release);
        let is_loaded = |name: &String| {
            let mut wanted = wanted.iter().flat_map(|it| &it.modules);
            wanted.any(|it| it.name == *name && ours.iter().any(|loaded| loaded.is_same(it)))
        };
        match set.load.iter().map(|it| it.name.in_kernel()).find(|it| !is_loaded(it)) {
            Some(name) => Err(Error::Module(name, "is not loaded".to_owned())),
            None => Ok(()),
        }
    }

    /// Loads the modules that the node has for its running kernel, as it does at boot. A change that
    /// was never confirmed is undone first. Where one fails, the node gets its own modules back.
    pub async fn load_modules(&self) -> Result<(), Error> {
        let _lock = Lock::take(&self.root).await?;
        let mut results = vec![self.undo_unconfirmed().await.map(drop)];
        let record = self.record()?;
        let mut loadouts = Vec::from_iter(&record.modules);
        // One that borrows another's modules goes after it.
        loadouts.sort_by_key(|(name, it)| {
            it.modules.iter().filter(|it| record.owner_of(&it.name, name).is_some()).count()
        });
        for (name, loadout) in loadouts {
            let Some(payload) = record.runtimes.get(name) else { continue };
            results.push(
                self.load_at_boot(&Change::Install(name.clone(), payload.clone()), loadout).await,
            );
        }
        results.into_iter().collect()
    }

    async fn load_at_boot(&self, keep: &Change, loadout: &Loadout) -> Result<(), Error> {
        let Some(kernel) = Kernel::of(&self.root)? else { return Ok(()) };
        let shift = Shift::new(&kernel, keep.name(), Some(loadout), Some(loadout))?;
        // The count stays at its limit, so that the installer reports it and does not try either.
        Attempts::LOADS.ensure_unspent(&self.root, keep)?;
        Attempts::LOADS.begin(&self.root, &[keep])?;
        let result = shift.make(&self.root).await;
        if result.is_err()
            && let Err(error) = shift.unmake(&self.root).await
        {
            tracing::error!(%error, "cannot put the node's own modules back");
        }
        Attempts::end(&self.root, &[keep]);
        result
    }
}
