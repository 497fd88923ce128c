//! Whether a workload uses any of the parts that a change would take away.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::Name;
use shimwright_cri::SandboxHandler;

use crate::sys::root::Root;

/// A live pod, or a live container that belongs to none.
#[derive(Debug, Clone)]
pub(crate) struct Workload {
    /// The id of its sandbox, or of its container.
    pub(crate) id: String,
    /// The name that a person knows it by.
    pub(crate) name: String,
    pub(crate) handler: SandboxHandler,
    /// The shim and the OCI runtime that it really runs under, whatever its handler says today.
    pub(crate) programs: Vec<ResolvedPath>,
    /// The path or the name by which its shim calls its OCI runtime, if the shim tells.
    pub(crate) oci_runtime: Option<Utf8PathBuf>,
}

/// A path as it was named, and where its links lead.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ResolvedPath {
    pub(crate) named: Utf8PathBuf,
    pub(crate) real: Utf8PathBuf,
}

impl ResolvedPath {
    pub(crate) fn of(root: &Root, path: &Utf8Path) -> Self {
        let real = root.real(path).unwrap_or_else(|_| path.to_owned());
        Self { named: path.to_owned(), real }
    }
}

/// Some of what a runtime has put on the node, with the links in its files' paths followed.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct ResolvedParts {
    pub(crate) handlers: Vec<Name>,
    /// Programs, or whole directories.
    pub(crate) files: Vec<ResolvedPath>,
    /// A link is in use only by a workload that names it, and not by all that use its target.
    pub(crate) links: Vec<Utf8PathBuf>,
}

impl ResolvedParts {
    pub(crate) fn are_used_by(&self, workload: &Workload) -> bool {
        let needs_handler = match &workload.handler {
            SandboxHandler::Named(name) => self.handlers.iter().any(|ours| ours.as_str() == name),
            SandboxHandler::Unknown => !self.handlers.is_empty(),
            SandboxHandler::Default => false,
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

    fn workload(handler: SandboxHandler, programs: &[ResolvedPath]) -> Workload {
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
            whole_runtime().are_used_by(&workload(SandboxHandler::Default, &[program]))
        };
        assert!(runs(path("/opt/s/crun/current/crun", "/gone")));
        assert!(runs(path("/usr/local/bin/crun", "/var/opt/s/crun/1/crun")));
        assert!(!runs(path("/opt/s/crun2/current/crun", "/var/opt/s/crun2/1/crun")));
    }

    #[test]
    fn a_pod_of_an_unknown_handler_uses_every_handler() {
        let asks = |handler: SandboxHandler| whole_runtime().are_used_by(&workload(handler, &[]));
        assert!(asks(SandboxHandler::Unknown) && asks(SandboxHandler::Named("crun".into())));
        assert!(!asks(SandboxHandler::Default) && !asks(SandboxHandler::Named("runc".into())));
    }

    #[test]
    fn a_link_is_not_in_use_by_those_who_name_its_target() {
        let link = ResolvedParts { links: vec!["/opt/kata".into()], ..ResolvedParts::default() };
        let runs = |named: &str| {
            link.are_used_by(&workload(SandboxHandler::Default, &[path(named, "/opt/s/k/1/shim")]))
        };
        assert!(runs("/opt/kata/shim") && !runs("/opt/s/k/current/shim"));
    }
}
