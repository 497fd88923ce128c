//! An installer pod: the real state machine, with the jobs and downloads that it has under way.

use std::collections::BTreeMap;

use kube::ResourceExt;
use shimwright_api::NodeInstallation;
use shimwright_node_state::installer::{
    Assignments, Download, DownloadId, Event, Installer, Job, Restart, StoredStatus,
};

pub(super) struct InstallerPod {
    pub(super) installer: Installer,
    /// The uid of the NodeInstallation that the installer follows. `generation` is the last that
    /// its watch has shown.
    pub(super) uid: Option<String>,
    pub(super) generation: Option<i64>,
    pub(super) job: Option<Job>,
    pub(super) downloads: BTreeMap<DownloadId, Download>,
    /// The events that the installer has still to be told.
    pub(super) events: Vec<Event>,
}

impl InstallerPod {
    pub(super) fn new(object: &NodeInstallation, boot_id: &str) -> Self {
        let status = StoredStatus::Whole(object.status.clone());
        Self {
            installer: Installer::new(assignments(object), status, boot_id.parse().unwrap()),
            uid: object.uid(),
            generation: object.metadata.generation,
            job: None,
            downloads: BTreeMap::new(),
            events: vec![Event::Tick],
        }
    }

    /// Whether the installer's job may restart the daemon.
    pub(super) fn is_disruptive(&self) -> bool {
        matches!(self.job, Some(Job::Apply(_) | Job::Repair(_, Restart::Allowed)))
    }
}

pub(super) fn assignments(object: &NodeInstallation) -> Assignments {
    Assignments::new(object.metadata.generation, object.spec.clone())
}

/// What goes wrong in one step of an installer.
#[derive(Clone, Copy, Default)]
pub(super) struct Luck {
    /// The installer's watch shows nothing new.
    pub(super) lags: bool,
    /// No download ends.
    pub(super) crawls: bool,
    /// A download, a report or a call to the daemon fails.
    pub(super) fails: bool,
}
