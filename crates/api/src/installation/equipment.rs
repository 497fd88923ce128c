//! The devices and the programs that `requires` can ask a node to have.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::spec::requires::Requires;

/// A device or a program that a node has, or lacks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Equipment {
    /// What kind of thing `anyOf` lists.
    pub kind: EquipmentKind,
    /// Paths, PCI vendor IDs or the name of a program. Any one of them is enough.
    #[schemars(length(max = 8))]
    pub any_of: Vec<String>,
}

/// What kind of thing a node must have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum EquipmentKind {
    /// A device, or another path.
    Device,
    /// The vendor of a PCI device.
    PciVendor,
    /// A program in the node's usual folders.
    Program,
}

impl Equipment {
    /// The equipment that any one of `names` supplies.
    pub fn new(kind: EquipmentKind, names: &[impl ToString]) -> Self {
        Self { kind, any_of: names.iter().map(ToString::to_string).collect() }
    }

    /// All that `requires` asks for. Hardware comes first, since no package can supply it.
    pub fn required_by(requires: &Requires) -> Vec<Self> {
        let mut required = vec![Self::new(EquipmentKind::PciVendor, &requires.pci_vendors)];
        for path in &requires.devices {
            required.push(Self::new(EquipmentKind::Device, &[path]));
        }
        required.push(Self::new(EquipmentKind::Device, &requires.any_device));
        for name in &requires.programs {
            required.push(Self::new(EquipmentKind::Program, &[name]));
        }
        required.retain(|equipment| !equipment.any_of.is_empty());
        required
    }
}

impl fmt::Display for Equipment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            EquipmentKind::Device => "",
            EquipmentKind::PciVendor => "PCI device of the vendor ",
            EquipmentKind::Program => "program ",
        };
        write!(formatter, "{kind}{}", self.any_of.join(" or "))
    }
}
