//! Turns a plan into its journal, and says what must be on the node before that is written.
//! [`silence`] says when the guard that is armed then takes over.

pub mod silence;

use camino::{Utf8Path, Utf8PathBuf};

use crate::node_plan::NodePlan;
use crate::paths::{CURRENT, RECORD};
use crate::record::{DraftPlace, Journal, Record, Step, Swap};
use crate::refusal::Refusal;

/// The first `current` link of a runtime that has a default class.
#[derive(Debug, PartialEq, Eq)]
pub struct FirstLink {
    /// Where the link goes.
    pub path: Utf8PathBuf,
    /// The revision that it leads to.
    pub target: Utf8PathBuf,
}

/// Takes each [`FirstLink`] out of the plan, to be made outside the journal. A pod of no class may
/// start before an undo, and then needs the link for as long as it lives. A sweep removes the link
/// after that.
pub fn take_first_links(plan: &mut NodePlan, record: &Record) -> Vec<FirstLink> {
    let mut links = Vec::new();
    for step in std::mem::take(&mut plan.steps) {
        match step {
            Step::Swap(Swap::Link { path, before: None, after: Some(target) })
                if is_first_link(record, &path) =>
            {
                links.push(FirstLink { path, target });
            }
            other => plan.steps.push(other),
        }
    }
    links
}

fn is_first_link(record: &Record, link: &Utf8Path) -> bool {
    record.directories.iter().any(|(name, directory)| {
        directory.has_been_default()
            && !record.runtimes.contains_key(name)
            && directory.path.join(CURRENT) == link
    })
}

/// Whether the node needs the boot-time service that loads modules. A change of settings needs it
/// too: that service first undoes an unconfirmed change, even on a node where no daemon was found.
pub fn needs_modules_service(plan: &NodePlan) -> bool {
    !plan.next.modules.is_empty() || plan.changes_settings
}

/// The journal of a plan. The record is swapped like any other file, so that an undo brings the old
/// one back. `record` is the node's record now, and `stored` the text of its file.
///
/// # Errors
///
/// If the next record cannot be written as JSON.
pub fn journal_of(
    plan: NodePlan,
    record: &Record,
    stored: Option<String>,
) -> Result<Journal, Refusal> {
    let NodePlan { mut next, mut steps, .. } = plan;
    // Folders and the guard's files may have been added since the plan was made.
    next.created.clone_from(&record.created);
    next.tools.clone_from(&record.tools);
    let swap = Swap::File {
        path: RECORD.into(),
        before: stored,
        after: next.text()?,
        draft: DraftPlace::Beside,
    };
    if swap.changes_anything() {
        steps.push(Step::Swap(swap));
    }
    Ok(Journal { steps })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Directory;

    fn new_link(path: &str) -> Step {
        Step::Swap(Swap::Link { path: path.into(), before: None, after: Some("1".into()) })
    }

    #[test]
    fn only_the_first_link_of_a_default_class_is_left_out_of_the_undo() {
        let mut record = Record::default();
        let plain = Directory { path: "/a".into(), ..Directory::default() };
        let mut default = Directory { path: "/b".into(), ..Directory::default() };
        default.default_programs.insert("/b/current/runc".into());
        record.directories.insert("a".parse().unwrap(), plain);
        record.directories.insert("b".parse().unwrap(), default);
        let steps = vec![new_link("/a/current"), new_link("/b/current")];
        let mut plan = NodePlan { steps, ..NodePlan::default() };
        let first = FirstLink { path: "/b/current".into(), target: "1".into() };
        assert_eq!(take_first_links(&mut plan, &record), [first]);
        assert_eq!(plan.steps, [new_link("/a/current")]);
    }

    #[test]
    fn the_record_is_a_step_only_if_it_changes_by_more_than_the_guards_files() {
        let mut record = Record::default();
        record.tools.insert("/guard".into());
        let stored = record.text().unwrap();
        assert!(journal_of(NodePlan::default(), &record, stored.clone()).unwrap().steps.is_empty());

        let mut plan = NodePlan::default();
        plan.next.unhooked.insert("a".parse().unwrap());
        let journal = journal_of(plan, &record, stored).unwrap();
        assert_eq!(Vec::from_iter(journal.swaps().map(|swap| swap.path().as_str())), [RECORD]);
    }
}
