//! The pages of the documentation, and the code blocks on them.

use std::path::{Path, PathBuf};
use std::{fs, io};

/// A Markdown file.
pub(crate) struct Page {
    path: PathBuf,
    text: String,
}

/// A fenced code block.
pub(crate) struct Block {
    /// The path of the block's page, for messages.
    pub(crate) page: String,
    pub(crate) text: String,
}

/// A command of a `console` block, and the output that the block shows for it.
pub(crate) struct Step {
    pub(crate) command: String,
    pub(crate) output: String,
}

/// The README, CONTRIBUTING.md and every page under docs/, in the repository at `source`.
pub(crate) fn pages(source: &Path) -> io::Result<Vec<Page>> {
    let mut pending =
        Vec::from(["README.md", "CONTRIBUTING.md", "docs"].map(|name| source.join(name)));
    let mut pages = Vec::new();
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            for entry in path.read_dir()? {
                pending.push(entry?.path());
            }
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(Page::read(path)?);
        }
    }
    Ok(pages)
}

impl Page {
    pub(crate) fn read(path: PathBuf) -> io::Result<Self> {
        Ok(Self { text: fs::read_to_string(&path)?, path })
    }

    /// The page's fenced blocks of a language.
    pub(crate) fn blocks(&self, language: &str) -> Vec<Block> {
        let fenced = self.text.split("```").skip(1).step_by(2);
        fenced
            .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
            .map(|text| Block { page: self.path.display().to_string(), text: text.to_owned() })
            .collect()
    }
}

impl Block {
    /// The steps of a `console` block. A command starts with `$ `, and goes on after a backslash.
    pub(crate) fn steps(&self) -> Vec<Step> {
        let mut steps = Vec::new();
        for line in self.text.lines() {
            if let Some(command) = line.strip_prefix("$ ") {
                steps.push(Step { command: command.to_owned(), output: String::new() });
            } else if let Some(step) = steps.last_mut() {
                if step.command.ends_with('\\') {
                    step.command += &format!("\n{line}");
                } else {
                    step.output += &format!("{line}\n");
                }
            }
        }
        steps
    }
}

impl Step {
    /// Whether `printed` is the output that the page shows, apart from the width of white space.
    /// On the page, `…` stands for any text, and so does showing no output at all.
    pub(crate) fn shows(&self, printed: &str) -> bool {
        let squeeze = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
        let printed = squeeze(printed);
        let pieces = Vec::from_iter(self.output.split('…').map(squeeze));
        let [first, middle @ .., last] = pieces.as_slice() else {
            return self.output.is_empty() || squeeze(&self.output) == printed;
        };
        let mut rest = printed.strip_prefix(first.as_str());
        for piece in middle {
            rest = rest.and_then(|rest| rest.split_once(piece.as_str())).map(|(_, after)| after);
        }
        rest.is_some_and(|rest| rest.ends_with(last.as_str()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_blocks_of_the_language_are_found() {
        let text = "```sh\nls\n```\nsh\n```shell\npwd\n```\n```yaml\na: 1\n```\n".to_owned();
        let blocks = Page { path: "a.md".into(), text }.blocks("sh");
        assert_eq!(Vec::from_iter(blocks.iter().map(|block| block.text.as_str())), ["ls\n"]);
    }

    #[test]
    fn a_console_block_has_commands_and_their_output() {
        let text = "$ helm \\\n  --wait\n$ ls\na\nb\n".to_owned();
        let steps = Block { page: String::new(), text }.steps();
        let parts = steps.iter().map(|step| (step.command.as_str(), step.output.as_str()));
        assert_eq!(Vec::from_iter(parts), [("helm \\\n  --wait", ""), ("ls", "a\nb\n")]);
    }

    #[test]
    fn output_must_be_as_shown_but_for_an_ellipsis_and_white_space() {
        for (shown, printed, is_shown) in [
            ("", "anything", true),
            ("a  b\n", "a b", true),
            ("a b\n", "a b c", false),
            ("…\nb … d\n", "a\nb c d\n", true),
            ("…\nb\n", "b\n", true),
            ("b …\n", "a b c", false),
            ("… b\n", "a b c", false),
            ("… b … a …\n", "a b c", false),
            ("a … a\n", "a", false),
        ] {
            let step = Step { command: String::new(), output: shown.to_owned() };
            assert_eq!(step.shows(printed), is_shown, "{shown:?} for {printed:?}");
        }
    }
}
