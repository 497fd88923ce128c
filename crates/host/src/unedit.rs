//! Takes our edit out of a file that someone else has edited since.

/// `now` without the edit that made `after` of `before`, or `None` if that can no longer be told
/// from theirs.
pub(crate) fn unedit(before: &str, after: &str, now: &str) -> Option<String> {
    let (old, new): (Vec<_>, Vec<_>) =
        (before.split_inclusive('\n').collect(), after.split_inclusive('\n').collect());
    // A line that we only gave a line end is still theirs.
    let is_same = |(one, other): &(&&str, &&str)| one.trim_end() == other.trim_end();
    let head = old.iter().zip(&new).take_while(is_same).count();
    let tail = old[head..].iter().rev().zip(new[head..].iter().rev()).take_while(is_same).count();
    let [removed, added] = [&old, &new].map(|lines| lines[head..lines.len() - tail].concat());
    if !added.trim().is_empty() && now.matches(&added).count() == 1 {
        return Some(now.replace(&added, &removed));
    }
    // A tool that writes the file anew may have kept our entries, and with them their paths.
    let mut our_paths = added.split('"').filter(|it| it.starts_with('/') && !before.contains(it));
    (!our_paths.any(|path| now.contains(path))).then(|| now.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    const OURS: &str = "\n[ours]\npath = \"/opt/ours\"\n";

    #[test]
    fn their_edit_stays_and_ours_goes() {
        let (before, after) = ("a = 1\n", format!("a = 1\n{OURS}"));
        let undo = |now: &str| unedit(before, &after, now);
        assert_eq!(undo(&format!("# Mine.\na = 2\n{OURS}[b]\n")).unwrap(), "# Mine.\na = 2\n[b]\n");
        assert_eq!(undo("replaced = true\n").unwrap(), "replaced = true\n");
        assert_eq!(undo("a = 1\nours = { path = '/opt/ours' }\n"), None);
    }
}
