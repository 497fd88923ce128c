//! In which order the runtimes' modules are loaded at boot.

use shimwright_api::Name;

use crate::record::{Record, StagedModules};

/// The modules of each runtime. A runtime that borrows another's modules comes after that one, so
/// that each module is loaded by its owner, with the owner's parameters.
pub fn in_boot_order(record: &Record) -> Vec<(&Name, &StagedModules)> {
    let mut runtimes = Vec::from_iter(&record.modules);
    runtimes.sort_by_key(|(name, staged)| {
        let modules = staged.modules.iter();
        modules.filter(|module| record.owner_of_module(&module.name, name).is_some()).count()
    });
    runtimes
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use shimwright_api::Pin;

    use super::*;

    #[test]
    fn a_runtime_that_borrows_a_module_comes_after_its_owner() {
        let mut record = Record::default();
        for (runtime, role) in [("borrower", "dependency"), ("owner", "listed")] {
            let modules = json!([{"name": "core", "file": "core.ko", "sha256": "", "parameters": [],
                "role": role, "needs": [], "displaces": false}]);
            let digest = format!("sha256:{}", "0".repeat(64));
            let staged = StagedModules {
                kernel: "6.1".to_owned(),
                image: Pin::new("example.com/a:1".parse().unwrap(), digest.parse().unwrap()),
                modules: serde_json::from_value(modules).unwrap(),
            };
            record.modules.insert(runtime.parse().unwrap(), staged);
        }
        let order =
            Vec::from_iter(in_boot_order(&record).into_iter().map(|(name, _)| name.as_str()));
        assert_eq!(order, ["owner", "borrower"]);
    }
}
