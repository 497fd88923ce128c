//! Makes what a program has printed fit for a status.

use shimwright_api::without_backtraces;

use crate::redaction::{HIDDEN, TextKind, redacted_lines};

const ESCAPE: char = '\u{1b}';
/// Stands in for the middle of a text that was too long.
const GAP: [char; 3] = [' ', '…', ' '];

/// The text with no control character but line breaks, no backtrace, and nothing that looks like a
/// secret.
pub fn clean(printed: &str) -> String {
    let plain = without_goroutines(&without_backtraces(&without_controls(printed)));
    let redacted = redacted_lines(&plain, TextKind::Log);
    let mut lines = Vec::from_iter(redacted.iter().map(|line| line.trim_end()));
    lines.dedup_by(|line, previous| *line == HIDDEN && *previous == HIDDEN);
    lines.join("\n").trim_end().to_owned()
}

/// Drops the stacks that a Go program prints after its panic. Only the end of a log is kept, so they
/// would push the panic's own message out.
fn without_goroutines(text: &str) -> String {
    let mut kept = Vec::new();
    let mut has_panicked = false;
    let mut lines = text.lines().peekable();
    while let Some(line) = lines.next() {
        let is_heading = line.starts_with("goroutine ") && line.ends_with("]:");
        has_panicked |= is_heading;
        // A frame has two lines: a function, and its place in the source.
        let is_frame = has_panicked && lines.next_if(|next| is_place_in_go(next)).is_some();
        let is_gap = has_panicked && line.is_empty();
        if !(is_heading || is_frame || is_gap) {
            kept.push(line);
        }
    }
    kept.join("\n")
}

/// Whether the line starts as `/src/main.go:12 +0x1d` does.
fn is_place_in_go(line: &str) -> bool {
    let place = line.split_whitespace().next().and_then(|word| word.rsplit_once(':'));
    place.is_some_and(|(file, number)| {
        (file.ends_with(".go") || file.ends_with(".s")) && number.parse::<u32>().is_ok()
    })
}

/// Drops a terminal's colour and cursor sequences, and makes a space of any other control character.
fn without_controls(text: &str) -> String {
    let mut plain = String::new();
    let mut letters = text.chars().peekable();
    while let Some(letter) = letters.next() {
        if letter == ESCAPE && letters.next_if_eq(&'[').is_some() {
            while letters.next_if(|parameter| (' '..='?').contains(parameter)).is_some() {}
            letters.next_if(|command| ('@'..='~').contains(command));
        } else if letter.is_control() && letter != '\n' {
            plain.push(' ');
        } else {
            plain.push(letter);
        }
    }
    plain
}

/// The text in at most `limit` characters. Its middle goes, since an error starts with what failed
/// and ends with why.
pub fn shortened(text: &str, limit: usize) -> String {
    let length = text.chars().count();
    if length <= limit {
        return text.to_owned();
    }
    let half = limit.saturating_sub(GAP.len()) / 2;
    text.chars().take(half).chain(GAP).chain(text.chars().skip(length - half)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_left_that_could_drive_a_terminal() {
        let printed = "\u{1b}[1;31mfailed\u{1b}[0m\r\n\u{1b}]0;title\u{7}\0é\u{9b}!\n";
        assert_eq!(clean(printed), "failed\n ]0;title  é !");
    }

    #[test]
    fn colours_do_not_hide_a_secret_from_the_redaction() {
        assert_eq!(clean("\u{1b}[3mtoken\u{1b}[0m=hunter2"), "token=<hidden>");
    }

    #[test]
    fn a_private_key_goes_whole() {
        let printed = "a\n-----BEGIN EC PRIVATE KEY-----\nMHcC\n-----END EC PRIVATE KEY-----\nb";
        assert_eq!(clean(printed), "a\n<hidden>\nb");
    }

    #[test]
    fn the_message_of_a_go_panic_is_not_pushed_out_by_its_stacks() {
        let stack = "goroutine 7 [running]:\nmain.start(0xc000)\n\t/src/main.go:12 +0x1d\n\
                     runtime.goexit({})\n\truntime/asm_amd64.s:1700 +0x1\n\n";
        let printed = format!("panic: no KVM\n{}main.go:3: it has ended", stack.repeat(99));
        assert_eq!(clean(&printed), "panic: no KVM\nmain.go:3: it has ended");
    }

    #[test]
    fn a_long_text_keeps_both_of_its_ends() {
        assert_eq!(shortened("short", 5), "short");
        assert_eq!(shortened(&format!("start{}cause", "é".repeat(99)), 13), "start … cause");
    }
}
