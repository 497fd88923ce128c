//! Takes Rust backtraces out of what a runtime has said.
//!
//! Kata's Rust shim puts one in each of its errors, and errors nest. Its programs have no symbols, so
//! the frames say nothing, and they would push the cause out of a status.

/// What `anyhow` and a panic print before the frames. Both have the same length.
const HEADINGS: [&str; 2] = ["Stack backtrace:", "stack backtrace:"];

/// The text without its backtraces. Their line breaks may be escaped, as in a quoted error.
pub fn without_backtraces(text: &str) -> String {
    let mut kept = String::new();
    let mut rest = text;
    while let Some(start) = HEADINGS.into_iter().filter_map(|heading| rest.find(heading)).min() {
        let (through_heading, frames) = rest.split_at(start + HEADINGS[0].len());
        let after = after_frames(frames);
        if after.len() == frames.len() {
            kept.push_str(through_heading);
        } else {
            kept.push_str(trim_blank_end(&through_heading[..start]));
        }
        rest = after;
    }
    kept + rest
}

/// What follows the frames at the start of `text`. Frames count up from 0, which tells them from the
/// numbered causes of an outer error.
fn after_frames(mut text: &str) -> &str {
    let mut number = 0;
    loop {
        let next = trim_blank_start(text);
        let frame = if let Some(symbol) = next.strip_prefix(format!("{number}: ").as_str()) {
            number += 1;
            symbol
        } else if number > 0
            && let Some(place) = next.strip_prefix("at ")
        {
            place
        } else {
            return text;
        };
        text = match frame.strip_prefix("<unknown>") {
            Some(after) => after,
            None => &frame[frame.find(['\n', '\\', '"']).unwrap_or(frame.len())..],
        };
    }
}

/// Trims white space, and line breaks that were escaped any number of times.
fn trim_blank_start(mut text: &str) -> &str {
    loop {
        text = text.trim_start();
        match text.trim_start_matches('\\').strip_prefix('n') {
            Some(after) if text.starts_with('\\') => text = after,
            _ => return text,
        }
    }
}

/// Like [`trim_blank_start`], at the end.
fn trim_blank_end(mut text: &str) -> &str {
    loop {
        text = text.trim_end();
        match text.strip_suffix("\\n") {
            Some(before) => text = before.trim_end_matches('\\'),
            None => return text,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backtrace_goes_however_its_lines_are_broken() {
        for line_break in ["\n", "\\n", "\\\\n", " "] {
            let text =
                "Others(\"no KVM||Stack backtrace:|   0: <unknown>|   1: <unknown>\"): unknown";
            let text = text.replace('|', line_break);
            assert_eq!(without_backtraces(&text), "Others(\"no KVM\"): unknown", "{text}");
        }
    }

    #[test]
    fn the_causes_after_a_nested_backtrace_stay() {
        let text = "start\n  0: agent\nStack backtrace:\n 0: <unknown>\n 1: <unknown>\n  1: no memory\n\n\
                    stack backtrace:\n 0: main::run\n   at ./main.rs:1:2\n 1: main\nexit 1";
        assert_eq!(without_backtraces(text), "start\n  0: agent\n  1: no memory\nexit 1");
    }

    #[test]
    fn a_heading_with_no_frames_is_text_like_any_other() {
        let text = "é, and no Stack backtrace: none was taken";
        assert_eq!(without_backtraces(text), text);
    }
}
