//! Works out which kernel modules to unload and load, and in which order.

use std::collections::BTreeSet;

use shimwright_api::Name;

use crate::facts::KernelModules;
use crate::modules::firmware;
use crate::record::{Module, ModuleChange, ModuleRole, StagedModules};
use crate::refusal::Refusal;

/// One thing that is asked of the kernel.
#[derive(Debug, PartialEq)]
pub enum ModuleAction<'a> {
    /// Unloads a module of ours.
    Unload(String),
    /// Unloads a dependency, unless something else has come to use it.
    Release(String),
    /// Unloads the node's own module.
    Displace(String),
    /// Loads the node's own module.
    Restore(&'a str),
    /// Loads a module of ours.
    Load(&'a Module),
    /// Sets the folder in which the kernel looks for firmware first. The empty text clears it.
    SetFirmwarePath(&'a str),
}

impl ModuleAction<'_> {
    /// The module that this action unloads.
    pub fn unloaded(&self) -> Option<&str> {
        match self {
            Self::Unload(name) | Self::Release(name) | Self::Displace(name) => Some(name.as_str()),
            Self::Restore(_) | Self::Load(_) | Self::SetFirmwarePath(_) => None,
        }
    }
}

/// Reorders `actions` so that a module is unloaded after the modules that hold it, and keeps the
/// order otherwise. The caller supplies `holders_of`, since only the kernel knows which of the
/// node's own modules depend on which.
pub fn put_holders_first(
    actions: &mut [ModuleAction<'_>],
    holders_of: impl Fn(&str) -> Vec<String>,
) {
    for next in 0..actions.len() {
        let going = Vec::from_iter(actions[next..].iter().map_while(ModuleAction::unloaded));
        let first_free = going.iter().position(|module| {
            holders_of(module).iter().all(|holder| !going.contains(&holder.as_str()))
        });
        let Some(first_free) = first_free else { return };
        actions[next..=next + first_free].rotate_right(1);
    }
}

/// The change from one set of a runtime's modules to another, on this kernel. A set that was staged
/// for another kernel counts as empty.
pub fn module_change(
    kernel: &KernelModules,
    runtime: &Name,
    before: Option<&StagedModules>,
    after: Option<&StagedModules>,
) -> ModuleChange {
    let for_this_kernel = |staged: Option<&StagedModules>| match staged {
        Some(staged) if staged.kernel == kernel.release => staged.modules.clone(),
        _ => Vec::new(),
    };
    let mut before = for_this_kernel(before);
    let mut after = for_this_kernel(after);
    let ours = kernel.of(runtime);
    let displacing = before.iter().chain(ours).filter(|module| module.displaces);
    let mut displaced: BTreeSet<String> = displacing.map(|module| module.name.clone()).collect();
    let is_the_nodes_own = |name: &String| {
        kernel.loaded.contains(name) && ours.iter().all(|loaded| loaded.name != *name)
    };
    let has_made_way =
        |name: &String| before.iter().chain(ours).any(|module| module.replaced.contains(name));
    let owed = before.iter().flat_map(|module| &module.replaces).filter(|name| has_made_way(name));
    displaced.extend(owed.cloned());
    let rivals = after.iter().flat_map(|module| &module.replaces);
    displaced.extend(rivals.filter(|name| is_the_nodes_own(name)).cloned());
    for module in &mut after {
        if module.role == ModuleRole::Replacement && is_the_nodes_own(&module.name) {
            displaced.insert(module.name.clone());
        }
        module.displaces = displaced.contains(&module.name);
        module.replaced =
            module.replaces.iter().filter(|name| displaced.contains(*name)).cloned().collect();
    }
    before.retain(|module| ours.iter().any(|loaded| loaded.is_same(module)));
    ModuleChange {
        runtime: runtime.clone(),
        kernel: kernel.release.clone(),
        before,
        after,
        displaced,
    }
}

/// The actions that take the kernel to `goal`, which is either side of `change`, or no modules at
/// all. They start from what is loaded now, so work that was cut short can be planned again.
///
/// # Errors
///
/// If someone else has loaded a module of `goal` that may not be replaced, or has the search path
/// that its firmware needs.
pub fn actions<'a>(
    kernel: &KernelModules,
    change: &'a ModuleChange,
    goal: &'a [Module],
) -> Result<Vec<ModuleAction<'a>>, Refusal> {
    let displaced = change.displaced.iter().map(String::as_str).collect();
    let mut actions =
        between(kernel.of(&change.runtime), goal, &displaced, |name| kernel.loaded.contains(name))?;
    if let Some(path) = firmware::path_to_set(kernel, &change.runtime, goal)? {
        let first_load = actions
            .iter()
            .position(|action| matches!(action, ModuleAction::Restore(_) | ModuleAction::Load(_)));
        actions.insert(first_load.unwrap_or(actions.len()), ModuleAction::SetFirmwarePath(path));
    }
    Ok(actions)
}

/// The actions that turn the loaded modules `ours` into those that are `wanted`. `ours` are in the
/// order in which they were loaded, and `displaced` are the node's own modules that one side of the
/// change replaces.
fn between<'a>(
    ours: &[Module],
    wanted: &'a [Module],
    displaced: &BTreeSet<&'a str>,
    is_loaded: impl Fn(&str) -> bool,
) -> Result<Vec<ModuleAction<'a>>, Refusal> {
    let is_foreign = |name: &str| is_loaded(name) && ours.iter().all(|own| own.name != name);
    let is_wanted = |name: &str| wanted.iter().any(|module| module.name == name);
    let rivals = Vec::from_iter(wanted.iter().flat_map(|module| &module.replaces));
    let is_rival = |name: &str| rivals.iter().any(|rival| rival.as_str() == name);
    // A module of the node's own stays loaded, unless a wanted module lists it under `replaces`.
    let stays = |name: &str| is_foreign(name) && !is_rival(name);
    let is_borrowed =
        |module: &Module| module.role == ModuleRole::Dependency && stays(&module.name);
    let wanted: Vec<&Module> = wanted.iter().filter(|module| !is_borrowed(module)).collect();
    // A module may depend on any before it, so all from the first difference on are loaded anew.
    let kept = ours.iter().zip(&wanted).take_while(|(old, new)| old.is_same(new)).count();

    let unload = |module: &Module| {
        let name = module.name.clone();
        if module.role == ModuleRole::Dependency && !is_wanted(&name) && !module.displaces {
            ModuleAction::Release(name)
        } else {
            ModuleAction::Unload(name)
        }
    };
    let mut actions = Vec::new();
    for rival in rivals.iter().filter(|rival| is_foreign(rival.as_str())) {
        let displace = ModuleAction::Displace(rival.as_str().to_owned());
        if !actions.contains(&displace) {
            actions.push(displace);
        }
    }
    actions.extend(ours[kept..].iter().rev().map(unload));
    for module in wanted[kept..].iter().rev().filter(|module| stays(&module.name)) {
        if module.role != ModuleRole::Replacement {
            let why = "is loaded already, and not by Shimwright; unload it, or set replaceInTree";
            return Err(Refusal::ModuleTaken { module: module.name.clone(), why: why.to_owned() });
        }
        actions.push(ModuleAction::Displace(module.name.clone()));
    }
    let missing =
        displaced.iter().filter(|name| !is_wanted(name) && !is_foreign(name) && !is_rival(name));
    actions.extend(missing.map(|name| ModuleAction::Restore(name)));
    actions.extend(wanted[kept..].iter().map(|module| ModuleAction::Load(module)));
    Ok(actions)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `name:content`, where a `+` before it replaces the node's own and a `?` is a dependency.
    fn modules(text: &str) -> Vec<Module> {
        let module = |word: &str| {
            let (name, sha256) = word.trim_start_matches(['+', '?']).split_once(':').unwrap();
            let role = match &word[..1] {
                "+" => ModuleRole::Replacement,
                "?" => ModuleRole::Dependency,
                _ => ModuleRole::Listed,
            };
            let (name, sha256, file) = (name.to_owned(), sha256.to_owned(), name.into());
            Module {
                name,
                file,
                sha256,
                parameters: vec![],
                role,
                needs: vec![],
                displaces: false,
                replaces: vec![],
                replaced: vec![],
                firmware: None,
            }
        };
        text.split_whitespace().map(module).collect()
    }

    fn way(ours: &str, foreign: &str, displaced: &str, wanted: &str) -> String {
        let (ours, wanted) = (modules(ours), modules(wanted));
        let is_loaded = |name: &str| {
            foreign.split(' ').any(|other| other == name) || ours.iter().any(|own| own.name == name)
        };
        let describe = |step: ModuleAction<'_>| match step {
            ModuleAction::Unload(name) => format!("unload {name}"),
            ModuleAction::Release(name) => format!("release {name}"),
            ModuleAction::Displace(name) => format!("displace {name}"),
            ModuleAction::Restore(name) => format!("restore {name}"),
            ModuleAction::Load(module) => format!("load {}", module.name),
            ModuleAction::SetFirmwarePath(path) => format!("firmware {path}"),
        };
        match between(&ours, &wanted, &displaced.split_whitespace().collect(), is_loaded) {
            Ok(steps) => Vec::from_iter(steps.into_iter().map(describe)).join(", "),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn an_upgrade_leaves_the_network_driver_alone_if_only_what_follows_it_changes() {
        assert_eq!(
            way("+sfc:1 onload:1", "", "sfc", "+sfc:1 onload:2"),
            "unload onload, load onload"
        );
        assert_eq!(way("+sfc:1 onload:1", "", "sfc", "+sfc:1 onload:1"), "");
    }

    #[test]
    fn a_removal_goes_in_reverse_and_brings_the_nodes_own_back() {
        let steps = way("+sfc:1 ?char:1 onload:1", "", "sfc", "");
        assert_eq!(steps, "unload onload, release char, unload sfc, restore sfc");
    }

    #[test]
    fn the_nodes_own_comes_back_even_if_ours_never_loaded() {
        assert_eq!(way("", "", "sfc", ""), "restore sfc");
        assert_eq!(way("", "sfc", "sfc", ""), "");
    }

    #[test]
    fn a_module_goes_after_those_that_hold_it() {
        let displace = |name: &str| ModuleAction::Displace(name.to_owned());
        let restore = || ModuleAction::Restore("old");
        let mut actions = [displace("link"), displace("other"), displace("sfc"), restore()];
        put_holders_first(&mut actions, |module| match module {
            "link" => vec!["sfc".to_owned()],
            _ => vec!["staying".to_owned()],
        });
        assert_eq!(actions, [displace("other"), displace("sfc"), displace("link"), restore()]);
    }

    #[test]
    fn someone_elses_module_is_borrowed_replaced_or_refused() {
        assert_eq!(way("", "a", "", "?a:1 b:1"), "load b");
        assert_eq!(way("", "a b", "a b", "+a:1 +b:1"), "displace b, displace a, load a, load b");
        assert!(way("", "a", "", "a:1").contains("set replaceInTree"));
    }
}
