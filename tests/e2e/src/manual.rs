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
            pages.push(Page { text: fs::read_to_string(&path)?, path });
        }
    }
    Ok(pages)
}

impl Page {
    /// The page's fenced blocks of a language.
    pub(crate) fn blocks(&self, language: &str) -> Vec<Block> {
        let fenced = self.text.split("```").skip(1).step_by(2);
        fenced
            .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
            .map(|text| Block { page: self.path.display().to_string(), text: text.to_owned() })
            .collect()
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
}
