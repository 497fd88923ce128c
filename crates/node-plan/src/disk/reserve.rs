//! Finds the kubelet's thresholds in its flags and files, and which of them hold for a file system.

use camino::{Utf8Path, Utf8PathBuf};

use super::thresholds::{Roles, Space, Thresholds};
use crate::arguments::Arguments;
use crate::distribution::{self, USUAL_KUBELET_ROOT};
use crate::files::{NodeFiles, files_under, readable_text};

/// The kubelet's process, or the one that has the kubelet built in.
#[derive(Debug, Default)]
pub struct KubeletProcess {
    /// Its command line.
    pub arguments: Arguments,
    /// The file that its `--config` names.
    pub config_flag: Option<Utf8PathBuf>,
    /// The folder that its `--config-dir` names.
    pub drop_ins_flag: Option<Utf8PathBuf>,
}

/// What must stay free on the file system of `folder`. `capacity_of` gives the size of the file system
/// that a path is on. Where no `kubelet` runs, only a small margin stays free.
pub fn reserve_for(
    folder: &Utf8Path,
    kubelet: Option<&KubeletProcess>,
    files: &dyn NodeFiles,
    capacity_of: impl Fn(&Utf8Path) -> Space,
) -> Space {
    let capacity = capacity_of(folder);
    let Some(kubelet) = kubelet else {
        return Thresholds::default().reserve(capacity, Roles::default());
    };
    let flags = kubelet.flags(files);
    let kubelet_root = flags.value(&["root-dir"]).unwrap_or(USUAL_KUBELET_ROOT);
    // File systems are told apart by their size, since an overlay or a subvolume has a device number
    // of its own and still fills the disk beneath it.
    let is_here = |path: &str| capacity_of(Utf8Path::new(path)).bytes == capacity.bytes;
    let is_nodefs = is_here(kubelet_root);
    let mut stores = Vec::from_iter(distribution::all().map(|row| row.image_store));
    stores.retain(|store| files.has(Utf8Path::new(store)));
    let is_imagefs = if stores.is_empty() { is_nodefs } else { stores.into_iter().any(is_here) };
    Thresholds::of_kubelet(&kubelet.configs(files), &flags)
        .reserve(capacity, Roles { is_nodefs, is_imagefs })
}

impl KubeletProcess {
    /// The kubelet's flags: those in a distribution's file of flags, or else those of the process.
    fn flags(&self, files: &dyn NodeFiles) -> Arguments {
        let mut paths = distribution::all().filter_map(|row| row.kubelet_flags);
        match paths.find_map(|path| readable_text(files, Utf8Path::new(path))) {
            Some(text) => {
                Arguments(text.split_whitespace().map(|word| word.replace('"', "")).collect())
            }
            None => self.arguments.clone(),
        }
    }

    /// The texts of the kubelet's config file and of its drop-ins, in the order in which it reads them.
    fn configs(&self, files: &dyn NodeFiles) -> Vec<String> {
        let mut usual =
            distribution::all().filter_map(|row| row.kubelet_drop_ins).map(Utf8Path::new);
        let folder =
            self.drop_ins_flag.as_deref().or_else(|| usual.find(|folder| files.has(folder)));
        let mut drop_ins =
            folder.and_then(|folder| files_under(files, folder).ok()).unwrap_or_default();
        drop_ins.retain(|path| path.extension() == Some("conf"));
        let paths = self.config_flag.iter().chain(&drop_ins);
        paths.filter_map(|path| readable_text(files, path)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::MemoryFiles;

    const GB: u64 = 1_000_000_000;

    /// The whole gigabytes that stay free at `folder`. `/data` is a disk of 200 GB, and all else is on
    /// one of 100 GB.
    fn reserved(folder: &str, kubelet: Option<&KubeletProcess>, texts: &[(&str, &str)]) -> u64 {
        let mut files = MemoryFiles::default();
        for &(path, text) in texts {
            files.texts.insert(path.into(), text.to_owned());
        }
        let capacity_of = |path: &Utf8Path| {
            let gigabytes = if path.starts_with("/data") { 200 } else { 100 };
            Space { bytes: gigabytes * GB, inodes: 0 }
        };
        reserve_for(Utf8Path::new(folder), kubelet, &files, capacity_of).bytes / GB
    }

    #[test]
    fn only_a_disk_that_a_kubelet_watches_has_a_threshold() {
        let kubelet = KubeletProcess::default();
        assert_eq!(reserved("/opt", Some(&kubelet), &[]), 15);
        assert_eq!(reserved("/data", Some(&kubelet), &[]), 0);
        assert_eq!(reserved("/opt", None, &[]), 0);
    }

    #[test]
    fn the_kubelets_root_and_the_images_may_be_on_two_disks() {
        let arguments = Arguments(vec!["--root-dir=/data/kubelet".to_owned()]);
        let kubelet = KubeletProcess { arguments, ..KubeletProcess::default() };
        let images = [("/var/lib/containerd/meta.db", "")];
        assert_eq!(reserved("/data", Some(&kubelet), &images), 20);
        assert_eq!(reserved("/opt", Some(&kubelet), &images), 15);
    }

    #[test]
    fn a_built_in_kubelet_has_its_thresholds_in_its_distributions_files() {
        let kubelet = KubeletProcess::default();
        let of_microk8s = (
            "/var/snap/microk8s/current/args/kubelet",
            "--eviction-hard=\"nodefs.available<1G\"\n",
        );
        assert_eq!(reserved("/opt", Some(&kubelet), &[of_microk8s]), 1);
        let of_k3s = (
            "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d/00.conf",
            "evictionHard: {nodefs.available: 5%}",
        );
        assert_eq!(reserved("/opt", Some(&kubelet), &[of_k3s]), 5);
    }
}
