//! Finds the steps of a change in what strace has written about the installer.

/// The system calls to trace. Their full names differ from one architecture to the next.
pub(super) const CALLS: &str = "write,fsync,/^rename,/^unlink";
/// The installer's standard error. Each request to systemd or to kmod comes after a line there.
pub(super) const LOG: &str = "/run/installer.log";
pub(super) const JOURNAL: &str = "/var/lib/shimwright/journal.json";

const DRAFT: &str = ".shimwright-new";
const OLD_COPY: &str = ".shimwright-old";
/// The folders in which a change to a file counts as a step. Elsewhere the installer has only a
/// proof's files, whose names are new each time.
const LASTING_PLACES: [&str; 3] = ["/etc/", "/opt/", "/var/lib/shimwright/"];

/// One system call on a file.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    thread: &'a str,
    pub(super) name: &'a str,
    /// The first file that the call names.
    pub(super) path: &'a str,
    /// All that strace has written about the call.
    pub(super) line: &'a str,
}

impl<'a> Call<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (thread, rest) = line.split_once(' ')?;
        let (name, arguments) = rest.trim_start().split_once('(')?;
        let path = match name {
            "write" | "fsync" => arguments.split(['<', '>']).nth(1)?,
            _ => arguments.split('"').nth(1)?,
        };
        Some(Self { thread, name, path, line })
    }

    fn renames(&self) -> bool {
        self.name.starts_with("rename")
    }

    pub(super) fn unlinks(&self) -> bool {
        self.name.starts_with("unlink")
    }

    fn begins_a_step(&self) -> bool {
        if self.name == "write" {
            return self.path == LOG || self.path.starts_with("/proc/sys/");
        }
        let is_lasting = LASTING_PLACES.iter().any(|place| self.path.starts_with(place));
        let is_temporary = self.path.ends_with(DRAFT) || self.path.ends_with(OLD_COPY);
        is_lasting && (self.renames() || self.unlinks() && !is_temporary)
    }
}

/// A call at which the installer is to be killed, before the call has any effect.
pub(super) struct Step<'a> {
    pub(super) call: Call<'a>,
    /// How many journals the installer has deleted by then. Each is one commit.
    pub(super) commits: usize,
    /// The files of the thread's earlier calls of the same name.
    earlier: Vec<&'a str>,
}

impl Step<'_> {
    /// The call's number among those that `strace -P` counts. If the call's path is a link, strace
    /// counts the calls on its `target` too.
    pub(super) fn number(&self, target: &str) -> usize {
        let counted =
            self.earlier.iter().filter(|path| **path == self.call.path || **path == target);
        counted.count() + 1
    }
}

/// The step for the last of `calls`. strace counts calls for each thread apart, and the rehearsal's
/// thread writes a config under the same path, so a kill could hit that thread first. For such a
/// call, the step is the last earlier call that no other thread has made.
fn step_at<'a>(calls: &[Call<'a>], commits: usize) -> Option<Step<'a>> {
    let thread = calls.last()?.thread;
    let is_only_ours = |call: &Call<'_>| {
        let mut alike =
            calls.iter().filter(|other| other.name == call.name && other.path == call.path);
        call.path == LOG || alike.all(|other| other.thread == thread)
    };
    let index = calls.iter().rposition(|call| call.thread == thread && is_only_ours(call))?;
    let call = calls[index];
    let alike =
        calls[..index].iter().filter(|other| other.thread == thread && other.name == call.name);
    Some(Step { call, commits, earlier: alike.map(|other| other.path).collect() })
}

#[derive(Clone, Copy)]
enum Journal {
    Absent,
    Open,
    JustDeleted,
}

/// Each step that is taken while a journal is open, and the first moment after each journal.
pub(super) fn steps_in(trace: &str) -> Vec<Step<'_>> {
    let calls = Vec::from_iter(trace.lines().filter_map(Call::parse));
    let mut steps = Vec::new();
    let mut journal = Journal::Absent;
    let mut commits = 0;
    for (index, call) in calls.iter().enumerate() {
        let step = |commits| step_at(&calls[..=index], commits);
        match journal {
            Journal::Absent if call.renames() && call.path.strip_suffix(DRAFT) == Some(JOURNAL) => {
                journal = Journal::Open;
            }
            Journal::Open if call.begins_a_step() => {
                steps.extend(step(commits));
                if call.path == JOURNAL {
                    journal = Journal::JustDeleted;
                    commits += 1;
                }
            }
            Journal::JustDeleted if call.name == "fsync" => {
                steps.extend(step(commits));
                journal = Journal::Absent;
            }
            _ => {}
        }
    }
    steps
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRACE: &str = r#"7     write(2</run/installer.log>, "fetching", 8) = 8
7     rename("/var/lib/shimwright/journal.json.shimwright-new", "/var/lib/shimwright/journal.json") = 0
7     fsync(5</var/lib/shimwright>)     = 0
7     unlink("/etc/unit.shimwright-new") = -1 ENOENT (No such file or directory)
7     unlink("/etc/unit" <unfinished ...>
8     write(3<anon_inode:[eventfd]>, "\1", 8) = 8
7     <... unlink resumed>)             = 0
7     unlinkat(AT_FDCWD</>, "/etc/link", 0) = 0
9     write(6</proc/sys/net/a>, "1\n", 2) = 2
7     write(2</run/installer.log>, "restarting", 10) = 10
7     unlink("/run/a-proofs-file")      = 0
7     unlink("/var/lib/shimwright/journal.json") = 0
7     fsync(5</var/lib/shimwright>)     = 0
7     unlink("/opt/unused")             = 0
7     +++ exited with 0 +++"#;

    #[test]
    fn the_steps_are_those_from_the_journals_start_to_just_after_its_end() {
        let steps = steps_in(TRACE);
        let found = steps.iter().map(|step| (step.call.path, step.number(""), step.commits));
        let expected = [
            ("/etc/unit", 1, 0),
            ("/etc/link", 1, 0),
            ("/proc/sys/net/a", 1, 0),
            (LOG, 2, 0),
            (JOURNAL, 1, 0),
            ("/var/lib/shimwright", 2, 1),
        ];
        assert_eq!(Vec::from_iter(found), expected);
    }

    #[test]
    fn a_call_that_the_rehearsal_made_too_is_stood_for_by_the_one_before_it() {
        let trace =
            format!("6     unlink(\"/etc/link\") = 0\n{}", TRACE.replace("unlinkat", "unlink"));
        assert_eq!(steps_in(&trace)[1].call.path, "/etc/unit");
    }
}
