//! A runtime's kernel modules: which it is to have, and the way there and back.

mod image;
mod kernel;
mod steps;

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};
use shimwright_api::{Name, Payload};

pub(crate) use self::image::IN_REVISION;
pub(crate) use self::kernel::Kernel;
use crate::inventory::Inventory;
use crate::record::Record;
use crate::root::Root;
use crate::transaction::Transaction;
use crate::{Change, Error, Host};

/// The modules of one runtime, in the order in which they are loaded.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Loadout {
    /// The release that they were built for.
    kernel: String,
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
    before: Option<Loadout>,
    after: Option<Loadout>,
}

impl Shift {
    pub(crate) async fn make(&self, root: &Root) -> Result<(), Error> {
        self.settle(root, self.after.as_ref()).await
    }

    pub(crate) async fn unmake(&self, root: &Root) -> Result<(), Error> {
        self.settle(root, self.before.as_ref()).await
    }

    /// It goes by what is loaded now, so it can be cut short and run again.
    async fn settle(&self, root: &Root, goal: Option<&Loadout>) -> Result<(), Error> {
        let Some(kernel) = Kernel::of(root)? else { return Ok(()) };
        kernel.carry_out(&self.runtime, self.steps(&kernel, goal)?).await
    }

    fn steps<'a>(
        &'a self,
        kernel: &Kernel<'_>,
        goal: Option<&'a Loadout>,
    ) -> Result<Vec<steps::Step<'a>>, Error> {
        let fitting = |loadout: Option<&'a Loadout>| {
            loadout.filter(|it| it.kernel == kernel.release).map_or(&[][..], |it| &it.modules)
        };
        let both = fitting(self.before.as_ref()).iter().chain(fitting(self.after.as_ref()));
        let displaced = both.filter(|it| it.displaces).map(|it| it.name.as_str()).collect();
        steps::between(&kernel.ours(&self.runtime)?, fitting(goal), &displaced, |it| kernel.has(it))
    }

    pub(crate) fn loads_anything(&self) -> bool {
        self.after.is_some()
    }

    /// The names of the modules that it is to have.
    pub(crate) fn names(&self) -> String {
        Vec::from_iter(self.after.iter().flat_map(|it| &it.modules).map(|it| it.name.as_str()))
            .join(", ")
    }
}

impl Host {
    /// Notes in `next` the modules that were staged for a change. `None` if nothing is to be done.
    pub(crate) fn shift_modules(
        &self,
        next: &mut Record,
        change: &Change,
    ) -> Result<Option<Shift>, Error> {
        let (runtime, before) = (change.name().clone(), next.modules.remove(change.name()));
        let mut after = None;
        if let Some(payload) = change.payload().filter(|it| !it.kernel_modules.is_empty()) {
            let directory = self.place(next, &runtime, payload)?.own_directory();
            after = Inventory::load(&self.root, &directory).and_then(|it| it.origin.modules);
        }
        if before.is_none() && after.is_none() {
            return Ok(None);
        }
        let Some(kernel) = Kernel::of(&self.root)? else { return Ok(None) };
        let ours = kernel.ours(&runtime)?;
        let earlier =
            before.iter().filter(|it| it.kernel == kernel.release).flat_map(|it| &it.modules);
        for module in after.iter_mut().flat_map(|it| &mut it.modules) {
            let is_in =
                |it: &(&Name, &Loadout)| it.1.modules.iter().any(|it| it.name == module.name);
            if let Some((other, _)) =
                next.modules.iter().find(is_in).filter(|_| module.role != Role::Dependency)
            {
                return Err(Error::Module(
                    module.name.clone(),
                    format!("belongs to the runtime {other}"),
                ));
            }
            let is_foreign =
                kernel.has(&module.name) && ours.iter().all(|it| it.name != module.name);
            module.displaces = module.role == Role::Replacement && is_foreign
                || earlier.clone().any(|it| it.name == module.name && it.displaces);
        }
        next.modules.extend(after.clone().map(|it| (runtime.clone(), it)));
        let shift = Shift { runtime, before, after };
        let is_idle = shift.steps(&kernel, shift.after.as_ref())?.is_empty();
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
        let transaction = Transaction::begin(self).await?;
        let mut result = Ok(());
        for (runtime, loadout) in &transaction.record.modules {
            let shift =
                Shift { runtime: runtime.clone(), before: None, after: Some(loadout.clone()) };
            if let Err(error) = shift.make(&self.root).await {
                if let Err(error) = shift.unmake(&self.root).await {
                    tracing::error!(%error, "cannot put the node's own modules back");
                }
                result = Err(error);
            }
        }
        result
    }
}
