//! Which files of a module image are loaded, and in which order.

use std::collections::{BTreeMap, BTreeSet};

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{Module as ListedModule, ModuleName, Variables};

use crate::files::{NodeFiles, files_under};
use crate::record::{Firmware, Module, ModuleRole};
use crate::refusal::Refusal;

/// Where a revision's directory has its modules.
pub const IN_REVISION: &str = "kernel-modules";

/// What the host has read from a module's file.
#[derive(Debug)]
pub struct UnpackedModule {
    /// Where the file is once its revision is whole.
    pub file: Utf8PathBuf,
    /// The hash of the file.
    pub sha256: String,
    /// The modules that it depends on, whether the image has them or not.
    pub dependencies: Vec<String>,
}

/// One step of the depth-first walk that puts each module after its dependencies.
enum WalkStep {
    /// The module's dependencies are to be visited.
    Enter(String),
    /// The module's dependencies in the image are in the order by now, so it may follow.
    Leave(String),
}

/// Each module's file, relative to the revision's directory `top`, by the module's name. As with
/// depmod, a file in `updates` wins over any other of that name, and one in `kernel` loses.
///
/// # Errors
///
/// If a folder of the modules cannot be listed.
pub fn module_files(
    files: &dyn NodeFiles,
    top: &Utf8Path,
) -> Result<BTreeMap<String, Utf8PathBuf>, Refusal> {
    let found = files_under(files, &top.join(IN_REVISION))?;
    let mut paths: Vec<_> = found.iter().filter_map(|file| file.strip_prefix(top).ok()).collect();
    // The map keeps the last file of a name.
    paths.sort_by_key(|file| {
        file.iter().nth(2).map(|folder| (folder == "updates", folder != "kernel"))
    });
    let name = |file: &Utf8Path| {
        let (name, rest) = file.file_name()?.split_once(".ko")?;
        let is_module = ["", ".gz", ".xz", ".zst"].contains(&rest);
        if is_module { Some(name.replace('-', "_")) } else { None }
    };
    Ok(paths.into_iter().filter_map(|file| Some((name(file)?, file.to_owned()))).collect())
}

/// The modules that a payload lists under `load`, each after those of its dependencies that are
/// `unpacked` too. The node must supply any other dependency.
pub fn in_load_order(
    load: &[ListedModule],
    unpacked: &BTreeMap<String, UnpackedModule>,
    variables: &Variables,
    firmware: Option<&Firmware>,
) -> Vec<Module> {
    let mut modules = Vec::new();
    for name in dependencies_first(load, unpacked) {
        let Some(found) = unpacked.get(&name) else { continue };
        let listed = load.iter().find(|listed| listed.name.in_kernel() == name);
        let mut needs = found.dependencies.clone();
        needs.retain(|dependency| !unpacked.contains_key(dependency));
        modules.push(Module {
            name,
            file: found.file.clone(),
            sha256: found.sha256.clone(),
            parameters: listed.map(|listed| parameters(listed, variables)).unwrap_or_default(),
            role: match listed {
                Some(listed) if listed.replace_in_tree => ModuleRole::Replacement,
                Some(_) => ModuleRole::Listed,
                None => ModuleRole::Dependency,
            },
            needs,
            displaces: false,
            replaces: listed
                .map(|listed| listed.replaces.iter().map(ModuleName::in_kernel).collect())
                .unwrap_or_default(),
            replaced: Vec::new(),
            firmware: firmware.cloned(),
        });
    }
    modules
}

/// The names of the unpacked modules that `load` leads to, each once and after its dependencies.
fn dependencies_first(
    load: &[ListedModule],
    unpacked: &BTreeMap<String, UnpackedModule>,
) -> Vec<String> {
    let mut steps: Vec<_> =
        load.iter().rev().map(|listed| WalkStep::Enter(listed.name.in_kernel())).collect();
    let mut seen = BTreeSet::new();
    let mut order = Vec::new();
    while let Some(step) = steps.pop() {
        match step {
            WalkStep::Enter(name) => {
                if let Some(found) = unpacked.get(&name)
                    && seen.insert(name.clone())
                {
                    steps.push(WalkStep::Leave(name));
                    steps.extend(found.dependencies.iter().rev().cloned().map(WalkStep::Enter));
                }
            }
            WalkStep::Leave(name) => order.push(name),
        }
    }
    order
}

/// A module's parameters, as `insmod` takes them. Each value is quoted, because the kernel gets them
/// as one line, which it splits at spaces outside double quotes.
fn parameters(module: &ListedModule, variables: &Variables) -> Vec<String> {
    let values =
        module.parameters.iter().map(|(name, value)| (name, variables.expand(value.as_str())));
    values.map(|(name, value)| format!("{name}=\"{value}\"")).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use shimwright_api::Arch;

    use super::*;
    use crate::files::MemoryFiles;

    #[test]
    fn a_file_in_updates_wins_and_one_in_kernel_loses() {
        let mut files = MemoryFiles::default();
        for file in ["updates/a-b.ko.xz", "zz/a-b.ko", "extra/c.ko", "kernel/c.ko", "d.ko.cmd"] {
            files.texts.insert(format!("/top/kernel-modules/6.1/{file}").into(), String::new());
        }
        let found = module_files(&files, Utf8Path::new("/top")).unwrap();
        assert_eq!(found["a_b"], "kernel-modules/6.1/updates/a-b.ko.xz");
        assert_eq!(found["c"], "kernel-modules/6.1/extra/c.ko");
        assert_eq!(found.len(), 2);
    }

    #[test]
    fn a_module_is_loaded_once_and_after_its_dependencies() {
        let mut unpacked = BTreeMap::new();
        for (name, dependencies) in
            [("a", vec!["shared", "own"]), ("b", vec!["shared"]), ("shared", vec![])]
        {
            let dependencies = dependencies.into_iter().map(str::to_owned).collect();
            let module = UnpackedModule { file: name.into(), sha256: String::new(), dependencies };
            unpacked.insert(name.to_owned(), module);
        }
        let load = json!([{"name": "a", "parameters": {"mode": "x y"}}, {"name": "b", "replaceInTree": true}]);
        let load: Vec<ListedModule> = serde_json::from_value(load).unwrap();
        let variables = Variables::new("/root".to_owned(), Arch::Amd64, "6.1".to_owned(), true);
        let modules = in_load_order(&load, &unpacked, &variables, None);
        assert_eq!(
            Vec::from_iter(modules.iter().map(|module| (module.name.as_str(), module.role))),
            [
                ("shared", ModuleRole::Dependency),
                ("a", ModuleRole::Listed),
                ("b", ModuleRole::Replacement)
            ]
        );
        assert_eq!(modules[1].needs, ["own"]);
        assert_eq!(modules[1].parameters, ["mode=\"x y\""]);
    }
}
