//! Which archives of Kata's payload image a shim needs, by the list that the image itself holds.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use glob::Pattern;
use serde::Deserialize;

use crate::error::Error;

/// The pattern of the list's path in the image.
pub(super) const COMPONENT_LIST: &str = "**/shim-components.json";

/// The shims to take from Kata's payload image.
#[derive(Debug, Clone)]
pub struct KataShims {
    names: Vec<String>,
    /// The architecture as the kernel names it, such as `x86_64`. The list uses those names.
    machine: String,
}

#[derive(Deserialize)]
struct ComponentList {
    /// The components of each shim, on each architecture.
    shims: BTreeMap<String, BTreeMap<String, Vec<String>>>,
}

impl KataShims {
    /// The shims with these names, for an architecture as Kubernetes names it, such as `amd64`.
    pub fn new(names: Vec<String>, architecture: &str) -> Self {
        let machine = match architecture {
            "amd64" => "x86_64",
            "arm64" => "aarch64",
            other => other,
        };
        Self { names, machine: machine.to_owned() }
    }

    /// The patterns of the archives that `list` gives for the shims.
    pub(super) fn archives(&self, list: impl Read) -> Result<Vec<String>, Error> {
        let list: ComponentList = serde_json::from_reader(list).map_err(Error::BadComponentList)?;
        let mut available = BTreeMap::new();
        for (shim, by_machine) in &list.shims {
            if let Some(components) = by_machine.get(&self.machine) {
                available.insert(shim.as_str(), components);
            }
        }
        let mut archives = BTreeSet::new();
        for shim in &self.names {
            let Some(components) = available.get(shim.as_str()) else {
                return Err(Error::NoKataShim {
                    shim: shim.clone(),
                    machine: self.machine.clone(),
                    available: available.keys().copied().map(str::to_owned).collect(),
                });
            };
            for component in components.iter() {
                archives.insert(format!("**/kata-static-{}.tar.zst", Pattern::escape(component)));
            }
        }
        Ok(Vec::from_iter(archives))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIST: &str = r#"{"_comment": ["a"], "shims": {
        "qemu": {"x86_64": ["qemu", "kernel"], "aarch64": ["qemu", "kernel", "ovmf"]},
        "clh": {"x86_64": ["cloud-hypervisor", "kernel"]}}}"#;

    fn archives(names: &[&str], architecture: &str) -> Result<Vec<String>, Error> {
        let names = names.iter().copied().map(str::to_owned).collect();
        KataShims::new(names, architecture).archives(LIST.as_bytes())
    }

    #[test]
    fn each_component_of_the_architecture_is_taken_once() {
        let pattern = |component: &str| format!("**/kata-static-{component}.tar.zst");
        let on_amd64 = ["cloud-hypervisor", "kernel", "qemu"].map(pattern);
        assert_eq!(archives(&["qemu", "clh"], "amd64").unwrap(), on_amd64);
        assert_eq!(archives(&["qemu"], "arm64").unwrap(), ["kernel", "ovmf", "qemu"].map(pattern));
    }

    #[test]
    fn a_shim_that_the_architecture_lacks_is_refused_with_those_that_it_has() {
        let refusal = archives(&["qemu", "clh"], "arm64").unwrap_err().to_string();
        assert_eq!(refusal, "it has no shim clh for aarch64; kataShims can name: qemu");
    }
}
