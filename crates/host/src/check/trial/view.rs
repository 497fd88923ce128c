//! Which OCI runtime a handler would call if some of the node's links led elsewhere.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_node_plan::launch::{Launch, OciRuntime};
use shimwright_node_plan::record::Swap;
use shimwright_node_plan::trial::FoundOciRuntime;

use crate::sys::root::{Relinked, Root};

/// The node's files, as they are or as they would be.
#[derive(Clone)]
pub(super) struct LinkView<'a> {
    root: &'a Root,
    /// The daemon's `PATH`.
    search_path: &'a str,
    links: Relinked,
}

impl<'a> LinkView<'a> {
    pub(super) fn as_it_is(root: &'a Root, search_path: &'a str) -> Self {
        Self { root, search_path, links: Relinked::new() }
    }

    /// This view once the links among `swaps` have moved.
    pub(super) fn after(&self, swaps: &[Swap]) -> Self {
        swaps.iter().fold(self.clone(), |view, swap| match swap {
            Swap::Link { path, after, .. } => view.with_link(path, after.as_deref()),
            Swap::MoveAside { .. } | Swap::File { .. } | Swap::HostFile { .. } => view,
        })
    }

    /// This view with the link at `path` leading to `target`. With no `target`, nothing is at
    /// `path`.
    fn with_link(mut self, path: &Utf8Path, target: Option<&Utf8Path>) -> Self {
        if let Some(entry) = self.entry(path) {
            self.links.insert(entry, target.map(Utf8Path::to_owned));
        }
        self
    }

    pub(super) fn real(&self, path: &Utf8Path) -> Option<Utf8PathBuf> {
        self.root.real_as_if(path, &self.links).ok()
    }

    /// The OCI runtime that `launch` calls in this view. `None` if it calls none, or the program is
    /// missing.
    pub(super) fn runtime_of(&self, launch: &Launch) -> Option<FoundOciRuntime> {
        let named = match launch {
            Launch::Oci(runtime) => runtime.clone(),
            Launch::Gvisor { config: None } => OciRuntime::of_gvisor("")?,
            Launch::Gvisor { config: Some(config) } => {
                OciRuntime::of_gvisor(&self.root.text(&self.real(config)?).ok()??)?
            }
            Launch::OtherShim { .. } => return None,
        };
        // Joined to a folder, an absolute path stays as it is.
        let folders = self.search_path.split(':').map(Utf8Path::new);
        folders.map(|folder| folder.join(&named.program)).find_map(|path| {
            let file = self.real(&path)?;
            if !self.root.metadata(&file)?.is_file() {
                return None;
            }
            let program = self.callable(&path, &file)?;
            let OciRuntime { flags, create_flags, .. } = named.clone();
            Some(FoundOciRuntime { program, file, flags, create_flags })
        })
    }

    /// A path that leads to `file` on the node as it is now. It follows no more links than it must,
    /// since a program may behave according to the name that it is called by.
    fn callable(&self, path: &Utf8Path, file: &Utf8Path) -> Option<Utf8PathBuf> {
        let mut entry = self.entry(path)?;
        while !self.root.real(&entry).is_ok_and(|today| today == file) {
            let target = self.links.get(&entry).cloned().unwrap_or_else(|| self.root.link(&entry));
            entry = self.entry(&entry.parent()?.join(target?))?;
        }
        Some(entry)
    }

    /// `path` with the links among its folders followed.
    fn entry(&self, path: &Utf8Path) -> Option<Utf8PathBuf> {
        Some(self.real(path.parent()?)?.join(path.file_name()?))
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    const SEARCH_PATH: &str = "/usr/local/bin:/usr/bin";

    /// Revision 1 is live, and revision 2 is staged.
    fn node() -> (TempDir, Root) {
        let folder = tempfile::tempdir().unwrap();
        let root = Root::open(folder.path()).unwrap();
        for path in ["/opt/a/1", "/opt/a/2", "/usr/local/bin", "/usr/bin"] {
            root.create_directory(path.into()).unwrap();
        }
        for file in ["/opt/a/1/crun", "/opt/a/2/crun", "/usr/bin/runc"] {
            root.write(file.into(), "").unwrap();
        }
        root.set_link("/opt/a/current".into(), "1".into()).unwrap();
        (folder, root)
    }

    fn program_of(view: &LinkView<'_>, named: &str) -> Option<String> {
        let launch = Launch::Oci(OciRuntime {
            program: named.into(),
            flags: Vec::new(),
            create_flags: Vec::new(),
        });
        Some(view.runtime_of(&launch)?.program.into())
    }

    fn upgraded(root: &Root) -> LinkView<'_> {
        LinkView::as_it_is(root, SEARCH_PATH).with_link("/opt/a/current".into(), Some("2".into()))
    }

    #[test]
    fn a_staged_program_is_called_by_its_own_name() {
        let (_folder, root) = node();
        root.set_link("/opt/a/2/krun".into(), "crun".into()).unwrap();
        assert_eq!(program_of(&upgraded(&root), "/opt/a/current/krun").unwrap(), "/opt/a/2/krun");
        assert_eq!(program_of(&upgraded(&root), "/opt/a/current/absent"), None);
    }

    #[test]
    fn a_name_leads_to_the_first_link_on_the_search_path_that_will_be_there() {
        let (_folder, root) = node();
        let link = Utf8Path::new("/usr/local/bin/runc");
        let target = Utf8Path::new("/opt/a/current/crun");
        let now = LinkView::as_it_is(&root, SEARCH_PATH);
        assert_eq!(program_of(&now, "runc").unwrap(), "/usr/bin/runc");
        let linked = now.clone().with_link(link, Some(target));
        assert_eq!(program_of(&linked, "runc").unwrap(), "/opt/a/1/crun");
        root.set_link(link, target).unwrap();
        assert_eq!(program_of(&upgraded(&root), "runc").unwrap(), "/opt/a/2/crun");
        assert_eq!(program_of(&now.with_link(link, None), "runc").unwrap(), "/usr/bin/runc");
    }

    #[test]
    fn gvisors_shim_calls_what_the_config_of_that_view_names() {
        let (_folder, root) = node();
        let config = "binary_name = '/opt/a/2/crun'\n[runsc_config]\n\
            network = 'host'\ndebug-log = '/var/log/%ID%/'";
        root.write("/opt/a/2/runsc.toml".into(), config).unwrap();
        let launch = Launch::Gvisor { config: Some("/opt/a/current/runsc.toml".into()) };
        let runsc = upgraded(&root).runtime_of(&launch).unwrap();
        assert_eq!(runsc.program, "/opt/a/2/crun");
        assert_eq!(runsc.flags, ["--network=host"]);
    }
}
