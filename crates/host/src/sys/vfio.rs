//! The virtual functions that processes drive themselves, as DPDK and virtual machines do. Such a
//! function has no network interface, and still goes with the driver of its card.

use std::collections::BTreeSet;

use camino::{Utf8Path, Utf8PathBuf};

use super::process::Process;
use super::root::Root;
use crate::interface::error::Error;

/// The processes that have a virtual function of one of the `devices`, which are folders in the
/// node's sysfs.
pub(crate) fn users_of_virtual_functions<'a>(
    devices: impl Iterator<Item = &'a Utf8PathBuf>,
) -> Result<Vec<Process>, Error> {
    let node = Root::open("/proc/1/root".as_ref())?;
    let mut files = BTreeSet::new();
    for device in devices {
        files.extend(vfio_files_of(&node, device)?);
    }
    if files.is_empty() {
        return Ok(Vec::new());
    }
    Ok(Process::all().filter(|process| !process.open_files().is_disjoint(&files)).collect())
}

/// The files that a process opens to get a virtual function of `device`: that of the function's IOMMU
/// group or, from Linux 6.6, one of the function's own.
fn vfio_files_of(node: &Root, device: &Utf8Path) -> Result<Vec<Utf8PathBuf>, Error> {
    let vfio = Utf8Path::new("/dev/vfio");
    let mut files = Vec::new();
    for name in node.names(device)?.iter().filter(|name| name.starts_with("virtfn")) {
        let function = device.join(name);
        let group = node.link(&function.join("iommu_group"));
        if let Some(number) = group.as_deref().and_then(Utf8Path::file_name) {
            files.extend([vfio.join(number), vfio.join(format!("noiommu-{number}"))]);
        }
        for own in node.names(&function.join("vfio-dev"))? {
            files.push(vfio.join("devices").join(own));
        }
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_card_leads_to_the_files_of_its_virtual_functions_and_not_to_its_own() {
        let scratch = tempfile::tempdir().unwrap();
        let at = |path: &str| scratch.path().join(path);
        fs::create_dir_all(at("pci/function/vfio-dev/vfio3")).unwrap();
        fs::create_dir(at("pci/card")).unwrap();
        symlink("../function", at("pci/card/virtfn0")).unwrap();
        symlink("../../iommu_groups/7", at("pci/card/iommu_group")).unwrap();
        symlink("../../iommu_groups/12", at("pci/function/iommu_group")).unwrap();
        let node = Root::open(scratch.path()).unwrap();
        assert_eq!(
            vfio_files_of(&node, "/pci/card".into()).unwrap(),
            ["/dev/vfio/12", "/dev/vfio/noiommu-12", "/dev/vfio/devices/vfio3"]
        );
    }
}
