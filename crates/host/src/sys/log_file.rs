//! Reads the end of a log that is in a file.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

/// The last lines in the `part` of a file, in at most `limit` bytes. A file that cannot be read counts
/// as empty, since a log only adds to an error.
pub(crate) fn last_lines_in(file: &mut File, part: Range<u64>, limit: u64) -> String {
    let end = part.end.min(file.metadata().map_or(0, |found| found.len()));
    let start = part.start.max(end.saturating_sub(limit));
    let mut bytes = Vec::new();
    let length = end.saturating_sub(start);
    let _ =
        file.seek(SeekFrom::Start(start)).and_then(|_| file.take(length).read_to_end(&mut bytes));
    let text = String::from_utf8_lossy(&bytes);
    if start == part.start {
        return text.into_owned();
    }
    // A line that has lost its start no longer shows its level, or that it holds a secret.
    text.split_once('\n').map_or("", |(_cut_line, whole_lines)| whole_lines).to_owned()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_line_that_the_limit_cuts_is_left_out() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(b"old\ntoken=hunter2\nlast\nlater\n").unwrap();
        assert_eq!(last_lines_in(&mut file, 4..23, 99), "token=hunter2\nlast\n");
        assert_eq!(last_lines_in(&mut file, 4..23, 12), "last\n");
        assert_eq!(last_lines_in(&mut file, 99..u64::MAX, 12), "");
    }
}
