//! Whether another containerd can take the place of the node's, going by its rehearsal.

use shimwright_containerd_config::{Config, Dump, DumpError, Edit, Footprint};

use crate::record::Version;

/// Why a containerd may not take over.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum SuccessorFault {
    #[error("a config of version 1 loses its settings; move it to `version = 2` first")]
    ConfigVersion,
    #[error(transparent)]
    Dump(#[from] DumpError),
    #[error("the default snapshotter would change")]
    OtherSnapshotter,
}

/// Checks, before anything is run, that `successor` can read the `config` of the containerd `own`.
///
/// # Errors
///
/// If a config of version 1 would go from containerd 1.x to 2.x.
pub fn check_config_version(
    config: &Config,
    own: Version,
    successor: Version,
) -> Result<(), SuccessorFault> {
    let has_files = config.files().next().is_some();
    if own.major() < 2 && successor.major() >= 2 && has_files && config.version() < 2 {
        return Err(SuccessorFault::ConfigVersion);
    }
    Ok(())
}

/// Checks the successor's dump, `new`. The dumps of two releases differ all over, so only what every
/// pod needs is compared with `old`. That is `None` if the old containerd could print no dump: it may
/// have lost its files, and be replaced for that reason.
///
/// # Errors
///
/// If `new` lacks a part of `edit`, or has another default snapshotter than `old`.
pub fn check_successor(
    old: Option<&Dump>,
    new: &Dump,
    ours: &Footprint,
    edit: &Edit,
) -> Result<(), SuccessorFault> {
    new.check(new, ours, edit)?;
    if old.is_some_and(|old| old.snapshotter() != new.snapshotter()) {
        return Err(SuccessorFault::OtherSnapshotter);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use shimwright_containerd_config::{Release, Wanted};

    use super::*;
    use crate::files::MemoryFiles;

    const V1_7: Version = Version([1, 7, 27]);
    const V2_1: Version = Version([2, 1, 4]);

    fn config(text: Option<&str>) -> Config {
        let path = "/etc/containerd/config.toml";
        let mut files = MemoryFiles::default();
        if let Some(text) = text {
            files.texts.insert(path.into(), text.to_owned());
        }
        Config::load(path.into(), Release::new(1, 7), &files).unwrap()
    }

    #[test]
    fn only_a_file_of_version_1_keeps_a_node_from_going_to_containerd_2() {
        let version_1 = config(Some("oom_score = 0\n"));
        assert!(check_config_version(&version_1, V1_7, V2_1).is_err());
        assert!(check_config_version(&version_1, V1_7, V1_7).is_ok());
        assert!(check_config_version(&version_1, V2_1, V2_1).is_ok());
        assert!(check_config_version(&config(Some("version = 2\n")), V1_7, V2_1).is_ok());
        assert!(check_config_version(&config(None), V1_7, V2_1).is_ok());
    }

    #[test]
    fn a_successor_may_differ_in_all_but_the_default_snapshotter() {
        let ours = Footprint::default();
        let edit = config(Some("version = 2\n")).edit(&ours, &Wanted::default()).unwrap();
        let old: Dump = "version = 2\n\
            plugins.'io.containerd.grpc.v1.cri'.containerd.snapshotter = 'zfs'"
            .parse()
            .unwrap();
        let new = |snapshotter: &str| -> Dump {
            let table = "[plugins.'io.containerd.cri.v1.images']";
            format!("version = 3\n{table}\nsnapshotter = '{snapshotter}'").parse().unwrap()
        };
        assert!(check_successor(Some(&old), &new("zfs"), &ours, &edit).is_ok());
        assert!(check_successor(None, &new("overlayfs"), &ours, &edit).is_ok());
        assert!(matches!(
            check_successor(Some(&old), &new("overlayfs"), &ours, &edit),
            Err(SuccessorFault::OtherSnapshotter)
        ));
    }
}
