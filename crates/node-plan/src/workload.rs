//! Whether a workload uses any of the parts that a change would take away.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::Name;

use crate::files::NodeFiles;

/// A live pod, or a live container that belongs to none.
#[derive(Debug, Clone)]
pub struct Workload {
    /// The id of its sandbox, or of its container.
    pub id: String,
    /// The name that a person knows it by.
    pub name: String,
    /// The handler that it asked for.
    pub handler: PodHandler,
    /// The shim and the OCI runtime that it really runs under, whatever its handler says today.
    pub programs: Vec<ResolvedPath>,
    /// The path or the name by which its shim calls its OCI runtime, if the shim tells.
    pub oci_runtime: Option<Utf8PathBuf>,
}

/// The handler that a pod asked for. It mirrors `SandboxHandler` of the CRI client, which this crate
/// cannot depend on, because that one does I/O.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PodHandler {
    /// None, so it got the one that was the default when it started.
    Default,
    /// This one.
    Named(String),
    /// The daemon does not say, so it may be any.
    Unknown,
}

/// A path as it was named, and where its links lead.
#[derive(Debug, Clone, PartialEq)]
pub struct ResolvedPath {
    /// The path as it was named.
    pub named: Utf8PathBuf,
    /// The path with every link followed.
    pub real: Utf8PathBuf,
}

impl ResolvedPath {
    /// Follows the links in `path`. A path whose links cannot be followed stands for itself.
    pub fn of(files: &dyn NodeFiles, path: &Utf8Path) -> Self {
        let real = files.resolved(path).unwrap_or_else(|| path.to_owned());
        Self { named: path.to_owned(), real }
    }
}

/// Some of what a runtime has put on the node, with the links in its files' paths followed.
#[derive(Debug, Default, PartialEq)]
pub struct ResolvedParts {
    /// Handlers in the daemon's config.
    pub handlers: Vec<Name>,
    /// Programs, or whole directories.
    pub files: Vec<ResolvedPath>,
    /// A link is in use only by a workload that names it, and not by all that use its target.
    pub links: Vec<Utf8PathBuf>,
}

impl ResolvedParts {
    /// Whether `workload` may have asked for one of the handlers, or runs one of the programs.
    pub fn are_used_by(&self, workload: &Workload) -> bool {
        let needs_handler = match &workload.handler {
            PodHandler::Named(name) => self.handlers.iter().any(|ours| ours.as_str() == name),
            PodHandler::Unknown => !self.handlers.is_empty(),
            PodHandler::Default => false,
        };
        needs_handler || workload.programs.iter().any(|program| self.include(program))
    }

    /// Whether `program` is one of these files, is inside one, or is named through one of these
    /// links.
    fn include(&self, program: &ResolvedPath) -> bool {
        let is_in = |file: &ResolvedPath| {
            program.named.starts_with(&file.named) || program.real.starts_with(&file.real)
        };
        self.files.iter().any(is_in)
            || self.links.iter().any(|link| program.named.starts_with(link))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(named: &str, real: &str) -> ResolvedPath {
        ResolvedPath { named: named.into(), real: real.into() }
    }

    fn workload(handler: PodHandler, programs: &[ResolvedPath]) -> Workload {
        Workload {
            id: "id".into(),
            name: "a/b".into(),
            handler,
            programs: programs.to_vec(),
            oci_runtime: None,
        }
    }

    fn whole_runtime() -> ResolvedParts {
        ResolvedParts {
            handlers: vec!["crun".parse().unwrap()],
            files: vec![path("/opt/s/crun", "/var/opt/s/crun")],
            links: Vec::new(),
        }
    }

    #[test]
    fn a_pod_with_no_class_uses_the_runtime_whose_binary_it_runs() {
        let runs = |program: ResolvedPath| {
            whole_runtime().are_used_by(&workload(PodHandler::Default, &[program]))
        };
        assert!(runs(path("/opt/s/crun/current/crun", "/gone")));
        assert!(runs(path("/usr/local/bin/crun", "/var/opt/s/crun/1/crun")));
        assert!(!runs(path("/opt/s/crun2/current/crun", "/var/opt/s/crun2/1/crun")));
    }

    #[test]
    fn a_pod_of_an_unknown_handler_uses_every_handler() {
        let asks = |handler: PodHandler| whole_runtime().are_used_by(&workload(handler, &[]));
        assert!(asks(PodHandler::Unknown) && asks(PodHandler::Named("crun".into())));
        assert!(!asks(PodHandler::Default) && !asks(PodHandler::Named("runc".into())));
    }

    #[test]
    fn a_link_is_not_in_use_by_those_who_name_its_target() {
        let link = ResolvedParts { links: vec!["/opt/kata".into()], ..ResolvedParts::default() };
        let runs = |named: &str| {
            link.are_used_by(&workload(PodHandler::Default, &[path(named, "/opt/s/k/1/shim")]))
        };
        assert!(runs("/opt/kata/shim") && !runs("/opt/s/k/current/shim"));
    }
}
