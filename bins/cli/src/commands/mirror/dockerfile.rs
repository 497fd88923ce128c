//! Finds the base images of a Dockerfile. No I/O.

use std::ops::Range;

/// Where each `FROM` names an image, in bytes and in order. `scratch` and earlier stages are no
/// images.
pub(super) fn base_images(dockerfile: &str) -> Vec<Range<usize>> {
    let mut images = Vec::new();
    let mut stages = vec!["scratch"];
    let mut line_start = 0;
    for line in dockerfile.split_inclusive('\n') {
        let words = words_of(line, line_start);
        line_start += line.len();
        let is =
            |word: &Range<usize>, text: &str| dockerfile[word.clone()].eq_ignore_ascii_case(text);
        let (image, stage) = match words.as_slice() {
            [from, image] if is(from, "from") => (image, None),
            [from, image, keyword, stage] if is(from, "from") && is(keyword, "as") => {
                (image, Some(stage))
            }
            // An instruction that goes on in the next line gives its `\`, which is no image name, so
            // the caller reports it.
            [from, .., last] if is(from, "from") && is(last, "\\") => (last, None),
            _ => continue,
        };
        if !stages.iter().any(|stage| is(image, stage)) {
            images.push(image.clone());
        }
        stages.extend(stage.map(|stage| &dockerfile[stage.clone()]));
    }
    images
}

/// Where the words of a line are, without flags such as `--platform`. The line begins at `start`.
fn words_of(line: &str, mut start: usize) -> Vec<Range<usize>> {
    let mut words = Vec::new();
    for piece in line.split_inclusive(char::is_whitespace) {
        let word = piece.trim_end();
        if !word.is_empty() && !word.starts_with("--") {
            words.push(start..start + word.len());
        }
        start += piece.len();
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_images_are_found() {
        let dockerfile = "# FROM café\nARG BASE\nfrom --platform=linux/amd64  debian AS debian\r\n\
            FROM debian\nRUN <<EOF\nfrom os import path\nEOF\nFROM scratch\nFROM ${BASE}\n\
            FROM r.example/a:1";
        let found = base_images(dockerfile).into_iter().map(|range| &dockerfile[range]);
        assert_eq!(Vec::from_iter(found), ["debian", "${BASE}", "r.example/a:1"]);
    }
}
