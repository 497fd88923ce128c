//! The parts of a `CcRuntime`'s config that Kata and enclave-cc share.

use crate::error::Error;
use crate::source::Source;

pub(super) const CONFIG: &str = "/spec/config";

/// The path of a field of the config.
pub(super) fn at(field: &str) -> String {
    format!("{CONFIG}/{field}")
}

/// A class that the config names.
pub(super) struct ListedClass {
    /// The path of the field that names the class.
    pub(super) path: String,
    pub(super) name: String,
}

/// Takes the classes of `runtimeClasses`, and of the older `runtimeClassNames`.
pub(super) fn listed_classes(source: &mut Source) -> Result<Vec<ListedClass>, Error> {
    let mut classes = Vec::new();
    for path in source.items(&at("runtimeClasses"))? {
        let name = source.require(&format!("{path}/name"))?;
        classes.push(ListedClass { path, name });
    }
    for path in source.items(&at("runtimeClassNames"))? {
        let name: String = source.require(&path)?;
        if classes.iter().all(|class| class.name != name) {
            classes.push(ListedClass { path, name });
        }
    }
    Ok(classes)
}
