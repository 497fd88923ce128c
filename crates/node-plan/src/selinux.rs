//! Which SELinux label each installed file needs.
//!
//! A policy knows runtimes only by their usual paths, and its types have other names on each
//! distribution. So each kind of file gets the label of something that the node has already.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::Payload;

use crate::distribution;
use crate::eligibility::supplied_containerd;
use crate::modules::{firmware, image};
use crate::placement::Placement;
use crate::record::{Engine, Entry, Record, Swap};

/// The model for programs. The daemon, a hypervisor and a pod may all run one, and systemd runs one
/// unconfined.
pub const PROGRAMS: &str = "/usr/bin";
/// The model for data. A hypervisor maps its images and a pod its libraries, and Debian's policy
/// lets neither map a file that is labelled as `/usr/share` is.
pub const LIBRARIES: &str = "/usr/lib";
/// The model for folders and links.
pub const SHARED_FILES: &str = "/usr/share";
/// The model for kernel modules. The kernel loads no file with another label.
pub const KERNEL_MODULES: &str = "/lib/modules";

/// The type that the kernel shows for a file with no valid label.
const UNLABELED: &str = "unlabeled_t";

/// What a file is to the policy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    /// A folder or a symbolic link.
    FolderOrLink,
    /// A file that is read or mapped: a config, a library, a guest's kernel or image, or firmware.
    Data,
    /// A file that can be run.
    Program,
    /// One of the [`daemons_programs`].
    DaemonsProgram,
    /// A kernel module, or a file or a folder that comes with one.
    KernelModule,
}

impl FileKind {
    /// The kind of the `entry` at `path`, which is relative to a revision's directory.
    pub fn in_revision(path: &Utf8Path, entry: &Entry) -> Self {
        if path.starts_with(image::IN_REVISION) && !path.starts_with(firmware::IN_REVISION) {
            return Self::KernelModule;
        }
        match entry {
            Entry::Folder | Entry::Link => Self::FolderOrLink,
            Entry::Data(_) => Self::Data,
            Entry::Program(_) => Self::Program,
        }
    }
}

/// The labels that a node has. Each is `None` if its file has none, as where SELinux has never run.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct NodeLabels {
    /// The label of [`PROGRAMS`].
    pub programs: Option<String>,
    /// The label of [`LIBRARIES`].
    pub libraries: Option<String>,
    /// The label of [`SHARED_FILES`].
    pub shared_files: Option<String>,
    /// The label of [`KERNEL_MODULES`].
    pub kernel_modules: Option<String>,
    /// The label of the daemon's own binary.
    pub daemon: Option<String>,
    /// The labels of the install root and the runtime's directory, which a new file inherits.
    pub inherited: Vec<String>,
}

impl NodeLabels {
    /// The label to give a file that has the label `found`. `None` if the file keeps what it has.
    ///
    /// A file loses only a label that comes from its place, by inheritance or by a relabel. Any
    /// other label is the choice of a hook or an administrator, and pods may depend on it.
    pub fn correction(&self, kind: FileKind, found: Option<&str>) -> Option<&str> {
        let wanted = self.wanted(kind)?;
        let found = found.map_or(UNLABELED, type_of);
        let of_places = [&self.programs, &self.libraries, &self.shared_files];
        let mut of_places = of_places.into_iter().flatten().chain(&self.inherited);
        let is_from_place = found == UNLABELED || of_places.any(|label| type_of(label) == found);
        (is_from_place && found != type_of(wanted)).then_some(wanted)
    }

    fn wanted(&self, kind: FileKind) -> Option<&str> {
        match kind {
            FileKind::FolderOrLink => valid(self.shared_files.as_deref()),
            FileKind::Data => valid(self.libraries.as_deref()),
            FileKind::Program => valid(self.programs.as_deref()),
            FileKind::DaemonsProgram => {
                valid(self.daemon.as_deref()).or(valid(self.programs.as_deref()))
            }
            FileKind::KernelModule => valid(self.kernel_modules.as_deref()),
        }
    }
}

fn valid(label: Option<&str>) -> Option<&str> {
    label.filter(|label| type_of(label) != UNLABELED)
}

/// The type in `user:role:type:level`. The level is optional, and the kernel ends a label with NUL.
fn type_of(label: &str) -> &str {
    label.split(':').nth(2).unwrap_or(label).trim_end_matches('\0')
}

/// The programs in a revision's own directory that do the daemon's work, and so get its label.
///
/// For a snapshotter or a containerd, that label has systemd start it in the daemon's domain. A
/// confined daemon could use neither the socket nor the files of a snapshotter in another.
pub fn daemons_programs(placement: &Placement, payload: &Payload) -> Vec<Utf8PathBuf> {
    let mut named = placement.binaries(payload);
    for snapshotter in &payload.snapshotters {
        named.extend(snapshotter.command.first().map(|program| placement.inside(program.as_str())));
    }
    let staged = named.iter().filter_map(|path| placement.staged(path));
    staged.chain(supplied_containerd(placement, &placement.own_directory(), payload)).collect()
}

/// The binary whose label the [`daemons_programs`] get at boot, when no process shows which it is.
pub fn daemon_at_boot(record: &Record, exists: impl Fn(&Utf8Path) -> bool) -> Option<&Utf8Path> {
    if let Some(replacement) = &record.replacement {
        return Some(replacement.own.path.as_path());
    }
    let config = match record.engine.as_ref()? {
        Engine::Containerd { config, .. } => config,
        Engine::Crio { drop_ins, .. } => drop_ins,
    };
    let binaries = distribution::at_rest(Some(config.as_path()), &exists).binaries;
    binaries.iter().copied().map(Utf8Path::new).find(|path| exists(path))
}

/// The file that `swap` adds to the node, which is to get the policy's label for its path. A file
/// that is edited or put back keeps its own label.
pub fn new_file(swap: &Swap) -> Option<&Utf8Path> {
    let is_new = match swap {
        Swap::File { before, after, .. } => before.is_none() && after.is_some(),
        Swap::HostFile { before, after, .. } => {
            before.is_none() && after.as_ref().is_some_and(|file| file.owner.is_none())
        }
        Swap::Link { .. } | Swap::MoveAside { .. } => false,
    };
    is_new.then(|| swap.path())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use shimwright_api::{Arch, Name};

    use super::*;
    use crate::facts::Machine;
    use crate::file_state::{FileState, Owner};
    use crate::files::MemoryFiles;

    fn label(kind: &str) -> String {
        format!("system_u:object_r:{kind}:s0\0")
    }

    /// A node whose `/opt` leads into `/var`.
    fn node() -> NodeLabels {
        NodeLabels {
            programs: Some(label("bin_t")),
            libraries: Some(label("lib_t")),
            shared_files: Some(label("usr_t")),
            kernel_modules: Some(label("modules_object_t")),
            daemon: Some(label("container_runtime_exec_t")),
            inherited: vec![label("var_t")],
        }
    }

    fn corrected<'a>(node: &'a NodeLabels, kind: FileKind, found: &str) -> Option<&'a str> {
        node.correction(kind, Some(&label(found))).map(type_of)
    }

    #[test]
    fn a_label_that_comes_from_a_files_place_gives_way_to_that_of_its_kind() {
        let node = node();
        for (kind, wanted) in [
            (FileKind::FolderOrLink, "usr_t"),
            (FileKind::Data, "lib_t"),
            (FileKind::Program, "bin_t"),
            (FileKind::DaemonsProgram, "container_runtime_exec_t"),
            (FileKind::KernelModule, "modules_object_t"),
        ] {
            for found in ["var_t", "usr_t", "bin_t", "lib_t", "unlabeled_t", wanted] {
                let expected = (found != wanted).then_some(wanted);
                assert_eq!(corrected(&node, kind, found), expected, "{kind:?} with {found}");
            }
            assert_eq!(node.correction(kind, None).map(type_of), Some(wanted));
        }
    }

    #[test]
    fn a_label_that_someone_has_chosen_stays() {
        assert_eq!(corrected(&node(), FileKind::Data, "container_file_t"), None);
        assert_eq!(corrected(&node(), FileKind::Program, "qemu_exec_t"), None);
    }

    #[test]
    fn a_label_of_another_user_is_as_good() {
        assert_eq!(node().correction(FileKind::Program, Some("unconfined_u:object_r:bin_t")), None);
    }

    #[test]
    fn a_model_with_no_valid_label_is_not_copied() {
        assert_eq!(NodeLabels::default().correction(FileKind::Program, None), None);
        let node = NodeLabels { daemon: Some(label(UNLABELED)), ..node() };
        assert_eq!(corrected(&node, FileKind::DaemonsProgram, "var_t"), Some("bin_t"));
    }

    #[test]
    fn firmware_is_data_though_it_comes_with_the_modules() {
        let kind = |path: &str| FileKind::in_revision(path.into(), &Entry::Data(1));
        assert_eq!(kind("kernel-modules/onload.ko"), FileKind::KernelModule);
        assert_eq!(kind("kernel-modules/firmware/card.bin"), FileKind::Data);
        assert_eq!(kind("share/kata-containers.img"), FileKind::Data);
    }

    #[test]
    fn only_the_revisions_own_handlers_and_snapshotters_do_the_daemons_work() {
        let payload: Payload = serde_json::from_value(json!({
            "files": [{"path": "own", "content": "a"}],
            "handlers": [
                {"name": "a", "binary": {"ociRuntime": {"path": "bin/crun"}}},
                {"name": "b", "binary": {"ociRuntime": {"path": "/usr/bin/crun"}}},
            ],
            "snapshotters": [{"name": "nydus", "command": ["nydus"], "socket": "/run/nydus.sock"}],
            "checks": [{"command": ["own"]}],
        }))
        .unwrap();
        let name: Name = "a".parse().unwrap();
        let machine = Machine::new(Arch::Amd64, "6.1");
        let files = MemoryFiles::default();
        let placement =
            Placement::new(&machine, &files, &Record::default(), &name, &payload).unwrap();
        let expected = ["bin/crun", "nydus"].map(|path| placement.own_directory().join(path));
        assert_eq!(daemons_programs(&placement, &payload), expected);
    }

    #[test]
    fn at_boot_the_daemon_is_the_one_whose_config_the_record_names() {
        let daemon = |config: &str| {
            let release = json!({"major": 2, "minor": 1});
            let engine = json!({"kind": "containerd", "release": release, "config": config});
            let engine = Some(serde_json::from_value(engine).unwrap());
            let record = Record { engine, ..Record::default() };
            daemon_at_boot(&record, |path| !path.starts_with("/usr/local")).map(Utf8Path::to_owned)
        };
        assert_eq!(daemon("/etc/containerd/config.toml").unwrap(), "/usr/bin/containerd");
        let of_rke2 = daemon("/var/lib/rancher/rke2/agent/etc/containerd/config.toml");
        assert_eq!(of_rke2.unwrap(), "/var/lib/rancher/rke2/bin/containerd");
    }

    #[test]
    fn a_host_file_that_is_put_back_is_not_new() {
        let swap = |owner| Swap::HostFile {
            path: "/etc/a".into(),
            before: None,
            after: Some(FileState { text: String::new(), mode: 0o644, owner }),
        };
        assert_eq!(new_file(&swap(None)), Some(Utf8Path::new("/etc/a")));
        assert_eq!(new_file(&swap(Some(Owner { user: 0, group: 0, label: None }))), None);
    }
}
