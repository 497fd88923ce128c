//! Kills the installer at each step of one change, and checks how the node ends each time.

use super::target::{LOADED, State, Target};
use super::trace::{CALLS, LOG, Step, steps_in};
use crate::node::CONFIG;
use crate::{Result, expect};

const TRACE: &str = "/run/trace";
/// The end of the names of the record and its copy.
const RECORDS: &str = "record.json";
/// Deletes the counts of interrupted tries. An installer that has died a few times in a row would
/// otherwise refuse the next try.
const FORGET_KILLS: &str = "rm -f /run/shimwright-attempts.json /var/lib/shimwright/loads.json";

/// Sweeps the install of the manifest at `path`, and then its removal. The runtime is gone afterwards.
pub(super) fn sweep_install_and_removal(target: &dyn Target, name: &str, path: &str) -> Result {
    let apply = format!("apply -f {path}");
    // With the flag, a removal takes the same two commits as it does in a cluster.
    let remove = "remove --all --give-defaults-back";
    Sweep { target, back: remove, forth: &apply }.kill_at_each_step(&format!("{name}, install"))?;
    Sweep { target, back: &apply, forth: remove }.kill_at_each_step(&format!("{name}, removal"))?;
    run_installer(target, remove)
}

/// One change, as the installer's arguments for each direction.
struct Sweep<'a> {
    target: &'a dyn Target,
    back: &'a str,
    forth: &'a str,
}

impl Sweep<'_> {
    fn kill_at_each_step(&self, title: &str) -> Result {
        self.go_back()?;
        let old = self.target.settled_state()?;
        let trace = self.trace()?;
        let new = self.target.settled_state()?;
        assert_ne!(old, new);
        let steps = steps_in(&trace);
        let all_commits = steps.last().map_or(0, |step| step.commits);

        let mut first_halfway = None;
        let mut kill_and_check = |step: &Step<'_>| -> Result {
            self.go_back()?;
            self.kill_at(step)?;
            let now = self.target.settled_state()?;
            if step.commits == 0 {
                return ensure_same(&now, &old, &[]);
            }
            if step.commits == all_commits {
                return ensure_same(&now, &new, &[]);
            }
            // This kill is between the two commits of a removal. The first such kill comes just
            // after the first commit's proof, so the others must leave the same state as it did.
            ensure_same(&now, first_halfway.get_or_insert_with(|| now.clone()), &[RECORDS])?;
            ensure_only_defaults_differ(&now, &old)?;
            run_installer(self.target, self.forth)?;
            ensure_same(&self.target.settled_state()?, &new, &[])
        };
        for step in &steps {
            kill_and_check(step)
                .map_err(|error| format!("{title}, killed at {}: {error}", step.call.line))?;
        }

        let undone = steps.iter().filter(|step| step.commits == 0).count();
        let changed = steps.iter().filter(|step| step.commits == all_commits).count();
        // Any change writes a file of its own and the record, and deletes the journal. So at least
        // three kills must have been undone.
        expect(undone >= 3 && all_commits > 0, format!("{title} lacks an ending: {trace}"))?;
        let points = steps.len();
        let halfway = points - undone - changed;
        eprintln!(
            "{title}: {points} kills, {undone} undone, {halfway} halfway and {changed} changed"
        );
        Ok(())
    }

    /// Puts the node in its state from before the change. This runs after an undo too, and then
    /// proves a runtime that is still installed.
    fn go_back(&self) -> Result {
        self.target.shell(FORGET_KILLS)?;
        run_installer(self.target, self.back)
    }

    /// Makes the change, and returns the installer's system calls.
    fn trace(&self) -> Result<String> {
        let strace = self.strace(&format!("-y -s 120 -e 'trace={CALLS}'"));
        self.target.shell(&format!("{strace} || {{ cat {LOG} >&2; exit 1; }}; grep / {TRACE}"))
    }

    fn kill_at(&self, step: &Step<'_>) -> Result {
        let name = step.call.name;
        let path = step.call.path;
        let mut real_path = String::new();
        if step.call.unlinks() {
            real_path = self.target.shell(&format!("realpath --canonicalize-missing {path}"))?;
        }
        let number = step.number(real_path.trim());
        let strace = self.strace(&format!(
            "-P {path} -e trace={name} -e inject={name}:signal=KILL:when={number}"
        ));
        let was_killed = format!("grep -q 'killed by SIGKILL' {TRACE}");
        let script = format!("{strace} || true; {was_killed} || {{ cat {LOG} >&2; exit 1; }}");
        self.target.shell(&script).map(drop)
    }

    /// The command that makes the change under strace. strace follows the installer's threads, and
    /// leaves the programs that it starts alone.
    fn strace(&self, options: &str) -> String {
        let installer = format!("shimwright-installer {} > /dev/null 2> {LOG}", self.forth);
        format!("strace -f -b execve -o {TRACE} {options} {installer}")
    }
}

fn run_installer(target: &dyn Target, arguments: &str) -> Result {
    target.shell(&format!("shimwright-installer {arguments}")).map(drop)
}

/// Checks the state between a removal's two commits. The first commit gives the node its defaults
/// back, and must change nothing else.
fn ensure_only_defaults_differ(now: &State, old: &State) -> Result {
    for part in [CONFIG, LOADED] {
        let has_changed = now.difference(old).any(|fact| fact.contains(part));
        expect(has_changed, format!("the defaults are not given back, by {part:?}"))?;
    }
    ensure_same(now, old, &[CONFIG, LOADED, RECORDS])
}

/// Compares all facts but those that mention one of `ignored`.
fn ensure_same(now: &State, expected: &State, ignored: &[&str]) -> Result {
    let counts = |fact: &&String| !ignored.iter().any(|part| fact.contains(*part));
    let extra = Vec::from_iter(now.difference(expected).filter(counts));
    let missing = Vec::from_iter(expected.difference(now).filter(counts));
    let is_same = extra.is_empty() && missing.is_empty();
    expect(is_same, format!("unexpected: {extra:#?}\nmissing: {missing:#?}"))
}
