//! The way from the modules that are loaded to those that are wanted. No I/O.

use std::collections::BTreeSet;

use super::{Module, Role};
use crate::Error;

#[derive(Debug, PartialEq)]
pub(super) enum Step<'a> {
    Unload(String),
    /// Unloads a dependency, unless something else has come to use it.
    Release(String),
    /// Unloads the node's own.
    Displace(String),
    /// Loads the node's own.
    Restore(&'a str),
    Load(&'a Module),
}

impl Module {
    /// Whether there is nothing to gain by loading one in place of the other.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        (&self.name, &self.sha256, &self.parameters)
            == (&other.name, &other.sha256, &other.parameters)
    }
}

/// `ours` are in the order in which they were loaded, and `displaced` are the node's own that one
/// side of the change replaces.
pub(super) fn between<'a>(
    ours: &[Module],
    wanted: &'a [Module],
    displaced: &BTreeSet<&'a str>,
    is_loaded: impl Fn(&str) -> bool,
) -> Result<Vec<Step<'a>>, Error> {
    let is_foreign = |name: &str| is_loaded(name) && ours.iter().all(|it| it.name != name);
    let is_wanted = |name: &str| wanted.iter().any(|it| it.name == name);
    let is_borrowed = |it: &&Module| it.role == Role::Dependency && is_foreign(&it.name);
    let wanted: Vec<_> = wanted.iter().filter(|it| !is_borrowed(it)).collect();
    // A module may depend on any before it, so all from the first difference on are loaded anew.
    let kept = ours.iter().zip(&wanted).take_while(|(one, other)| one.is_same(other)).count();

    let unload = |it: &Module| match it.role {
        Role::Dependency if !is_wanted(&it.name) && !it.displaces => Step::Release(it.name.clone()),
        _ => Step::Unload(it.name.clone()),
    };
    let mut steps: Vec<_> = ours[kept..].iter().rev().map(unload).collect();
    for module in wanted[kept..].iter().rev().filter(|it| is_foreign(&it.name)) {
        if module.role != Role::Replacement {
            let why = "is loaded already, and not by Shimwright; unload it, or set replaceInTree";
            return Err(Error::Module(module.name.clone(), why.to_owned()));
        }
        steps.push(Step::Displace(module.name.clone()));
    }
    let missed = displaced.iter().filter(|it| !is_wanted(it) && !is_foreign(it));
    steps.extend(missed.map(|it| Step::Restore(it)));
    steps.extend(wanted[kept..].iter().map(|it| Step::Load(it)));
    Ok(steps)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `name:content`, where a `+` before it replaces the node's own and a `?` is a dependency.
    fn modules(text: &str) -> Vec<Module> {
        let module = |word: &str| {
            let (name, sha256) = word.trim_start_matches(['+', '?']).split_once(':').unwrap();
            let role = match &word[..1] {
                "+" => Role::Replacement,
                "?" => Role::Dependency,
                _ => Role::Listed,
            };
            let (name, sha256, file) = (name.to_owned(), sha256.to_owned(), name.into());
            Module { name, file, sha256, parameters: vec![], role, needs: vec![], displaces: false }
        };
        text.split_whitespace().map(module).collect()
    }

    fn way(ours: &str, foreign: &str, displaced: &str, wanted: &str) -> String {
        let (ours, wanted) = (modules(ours), modules(wanted));
        let is_loaded = |name: &str| {
            foreign.split(' ').any(|it| it == name) || ours.iter().any(|it| it.name == name)
        };
        let describe = |step: Step<'_>| match step {
            Step::Unload(name) => format!("unload {name}"),
            Step::Release(name) => format!("release {name}"),
            Step::Displace(name) => format!("displace {name}"),
            Step::Restore(name) => format!("restore {name}"),
            Step::Load(module) => format!("load {}", module.name),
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
    fn someone_elses_module_is_borrowed_replaced_or_refused() {
        assert_eq!(way("", "a", "", "?a:1 b:1"), "load b");
        assert_eq!(way("", "a b", "a b", "+a:1 +b:1"), "displace b, displace a, load a, load b");
        assert!(way("", "a", "", "a:1").contains("set replaceInTree"));
    }
}
