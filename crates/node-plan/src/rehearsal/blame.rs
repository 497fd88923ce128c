//! Whose fault it is when the daemon fails in a rehearsal.
//!
//! A daemon that fails without our edit too may only miss something of the real node. But someone
//! may also have broken its config since it started, and then a restart would not bring it back.

use camino::{Utf8Path, Utf8PathBuf};

use super::portable::{SnapshotterChoice, named_paths};
use crate::cause::Cause;
use crate::files::{NodeFiles, readable_text};

/// What has become of a path since the running daemon loaded its config.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SinceLoad {
    /// The path is as it was, or no daemon runs.
    Unchanged,
    /// A regular file has been written or touched.
    FileChanged,
    /// Something else has changed, such as a folder or a socket.
    OtherChanged,
    /// Nothing is at the path now.
    Missing,
}

/// Why the daemon has failed on the edited config. Each variant has the complaint to report.
#[derive(Debug)]
pub enum Blame {
    /// The daemon runs without our edit.
    OurEdit(Cause),
    /// The daemon fails on this main config as it is, and no running daemon shows that it can work.
    BrokenConfig(Utf8PathBuf, Cause),
    /// This file has changed since the daemon started, and the restart would load it.
    ChangedFile(Utf8PathBuf, Cause),
    /// The rehearsal lacks something of the real node. The change goes on, and is undone if it fails.
    Isolation(Cause),
}

/// The daemon's config, as the node has it before our edit.
pub struct UneditedConfig<'a> {
    /// The node's files.
    pub files: &'a dyn NodeFiles,
    /// The config's files, with the main one first.
    pub sources: &'a [Utf8PathBuf],
    /// The daemon's program.
    pub binary: &'a Utf8Path,
    /// Whether the daemon runs, and so shows that the config once worked.
    pub is_running: bool,
    /// Whether the change restarts the daemon, which then loads other people's edits too.
    pub restarts: bool,
}

impl UneditedConfig<'_> {
    /// Whether the rehearsal may replace a snapshotter that needs the real node.
    pub fn snapshotter_choice(
        &self,
        since_load: impl Fn(&Utf8Path) -> SinceLoad,
    ) -> SnapshotterChoice {
        match self.edited_file(since_load) {
            Some(_) => SnapshotterChoice::AsConfigured,
            None => SnapshotterChoice::Portable,
        }
    }

    /// The file to name when `containerd config dump` fails without our edit. A dump needs nothing
    /// of the node, so such a config is broken anywhere.
    pub fn broken_file(&self, since_load: impl Fn(&Utf8Path) -> SinceLoad) -> Utf8PathBuf {
        self.edited_file(since_load).unwrap_or_else(|| self.main_file())
    }

    /// Judges a daemon that has failed with `complaint` on the edited config. `without_edit` is its
    /// complaint about the unedited config, if it has one.
    pub fn blame(
        &self,
        complaint: Cause,
        without_edit: Option<Cause>,
        since_load: impl Fn(&Utf8Path) -> SinceLoad,
    ) -> Blame {
        let Some(complaint) = without_edit else { return Blame::OurEdit(complaint) };
        if !self.is_running {
            return Blame::BrokenConfig(self.main_file(), complaint);
        }
        if self.restarts
            && let Some(file) = self.changed_input(&complaint.to_string(), since_load)
        {
            return Blame::ChangedFile(file, complaint);
        }
        Blame::Isolation(complaint)
    }

    fn main_file(&self) -> Utf8PathBuf {
        self.sources.first().cloned().unwrap_or_default()
    }

    /// The paths that the config's files name.
    fn named_paths(&self) -> Vec<Utf8PathBuf> {
        let texts = self.sources.iter().filter_map(|path| readable_text(self.files, path));
        texts.flat_map(|text| named_paths(&text)).collect()
    }

    /// A file of the config, or a folder of its drop-ins, that has changed since the daemon read it.
    fn edited_file(&self, since_load: impl Fn(&Utf8Path) -> SinceLoad) -> Option<Utf8PathBuf> {
        let patterns = self.named_paths().into_iter().filter(|path| path.as_str().contains('*'));
        let folders = patterns.filter_map(|pattern| pattern.parent().map(ToOwned::to_owned));
        self.sources.iter().cloned().chain(folders).find(|path| {
            matches!(since_load(path.as_path()), SinceLoad::FileChanged | SinceLoad::OtherChanged)
        })
    }

    /// A changed file that may explain `complaint`: a part of the config, a path that both the config
    /// and the complaint name, or the binary.
    fn changed_input(
        &self,
        complaint: &str,
        since_load: impl Fn(&Utf8Path) -> SinceLoad,
    ) -> Option<Utf8PathBuf> {
        if let Some(edited) = self.edited_file(&since_load) {
            return Some(edited);
        }
        let mut suspects = self.named_paths();
        suspects.retain(|path| complaint.contains(path.as_str()));
        suspects.push(self.binary.to_owned());
        // A socket or a folder of state changes in ordinary use, so only a regular file counts.
        suspects.into_iter().find(|path| {
            matches!(since_load(path.as_path()), SinceLoad::FileChanged | SinceLoad::Missing)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::MemoryFiles;

    const MAIN: &str = "/etc/config.toml";
    const IMPORTED: &str = "/etc/conf.d/a.toml";
    const BINARY: &str = "/usr/bin/containerd";

    fn with_config(test: impl FnOnce(UneditedConfig<'_>)) {
        let text = "imports = ['/etc/conf.d/*.toml']\nspec = '/etc/spec.json'\nca = '/etc/ca.pem'";
        let mut files = MemoryFiles::default();
        files.texts.insert(MAIN.into(), text.to_owned());
        let sources = [Utf8PathBuf::from(MAIN), Utf8PathBuf::from(IMPORTED)];
        test(UneditedConfig {
            files: &files,
            sources: &sources,
            binary: Utf8Path::new(BINARY),
            is_running: true,
            restarts: true,
        });
    }

    /// A node on which only the path `changed` is not as the daemon found it.
    fn only(changed: &'static str, how: SinceLoad) -> impl Fn(&Utf8Path) -> SinceLoad {
        move |path: &Utf8Path| if path.as_str() == changed { how } else { SinceLoad::Unchanged }
    }

    fn untouched(_: &Utf8Path) -> SinceLoad {
        SinceLoad::Unchanged
    }

    /// Who is blamed when the daemon cannot read its base spec, with or without our edit.
    fn blamed(config: &UneditedConfig<'_>, since_load: impl Fn(&Utf8Path) -> SinceLoad) -> String {
        let without_edit = Cause::from("cannot read /etc/spec.json");
        match config.blame(Cause::from("with the edit"), Some(without_edit), since_load) {
            Blame::OurEdit(_) => "our edit".to_owned(),
            Blame::BrokenConfig(file, _) => format!("broken {file}"),
            Blame::ChangedFile(file, _) => format!("changed {file}"),
            Blame::Isolation(complaint) => format!("isolation: {complaint}"),
        }
    }

    #[test]
    fn our_edit_is_at_fault_if_the_daemon_runs_without_it() {
        with_config(|config| {
            let blame = config.blame("no".into(), None, only(MAIN, SinceLoad::FileChanged));
            assert!(matches!(blame, Blame::OurEdit(complaint) if complaint.to_string() == "no"));
        });
    }

    #[test]
    fn a_config_that_fails_only_in_isolation_is_excused_by_a_daemon_that_runs_on_it() {
        with_config(|config| {
            assert_eq!(blamed(&config, untouched), "isolation: cannot read /etc/spec.json");
            let at_rest = UneditedConfig { is_running: false, ..config };
            assert_eq!(blamed(&at_rest, untouched), "broken /etc/config.toml");
        });
    }

    #[test]
    fn a_restart_is_refused_if_what_the_daemon_would_load_has_changed() {
        with_config(|config| {
            for (path, how) in [
                (IMPORTED, SinceLoad::FileChanged),
                ("/etc/conf.d", SinceLoad::OtherChanged),
                ("/etc/spec.json", SinceLoad::FileChanged),
                ("/etc/spec.json", SinceLoad::Missing),
                (BINARY, SinceLoad::FileChanged),
            ] {
                assert_eq!(blamed(&config, only(path, how)), format!("changed {path}"));
            }
        });
    }

    #[test]
    fn a_change_that_cannot_explain_the_failure_or_is_not_loaded_holds_nothing_up() {
        with_config(|config| {
            for (path, how) in [
                ("/etc/ca.pem", SinceLoad::FileChanged),
                ("/etc/spec.json", SinceLoad::OtherChanged),
                (IMPORTED, SinceLoad::Missing),
            ] {
                assert!(blamed(&config, only(path, how)).starts_with("isolation"), "{path}");
            }
            let no_restart = UneditedConfig { restarts: false, ..config };
            let verdict = blamed(&no_restart, only(MAIN, SinceLoad::FileChanged));
            assert!(verdict.starts_with("isolation"));
        });
    }

    #[test]
    fn an_edited_config_keeps_its_snapshotter_and_is_named_if_it_is_broken() {
        with_config(|config| {
            assert_eq!(config.snapshotter_choice(untouched), SnapshotterChoice::Portable);
            assert_eq!(config.broken_file(untouched), MAIN);
            let edited = only(IMPORTED, SinceLoad::FileChanged);
            assert_eq!(config.snapshotter_choice(&edited), SnapshotterChoice::AsConfigured);
            assert_eq!(config.broken_file(edited), IMPORTED);
        });
    }
}
