//! The checks of the docs that need no lab. The end-to-end suite `docs` has the others, which give
//! the manifests to an API server and the commands to the real programs.

use std::path::Path;

use crate::repository::Repository;

/// Each link within the repository that has no target, as `page: link`.
pub(crate) fn broken_links(repository: &Repository) -> Vec<String> {
    let mut findings = Vec::new();
    for page in repository.files("md") {
        let text = repository.read(&page);
        for link in text.split("](").skip(1).filter_map(|rest| rest.split(')').next()) {
            if !link.contains("://") && !leads_somewhere(repository, &page, link) {
                findings.push(format!("{}: {link}", page.display()));
            }
        }
    }
    findings
}

fn leads_somewhere(repository: &Repository, page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    let is_the_heading = |line: &str| line.starts_with('#') && anchor_of(line) == anchor;
    repository.has(&target)
        && (anchor.is_empty() || repository.read(&target).lines().any(is_the_heading))
}

/// The anchor that GitHub gives a heading.
fn anchor_of(heading: &str) -> String {
    let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
    words.replace(|character: char| !character.is_alphanumeric() && character != '-', "")
}

/// Each path under `deploy/` that a command names and the repository lacks, as `page: path`.
pub(crate) fn missing_deploy_paths(repository: &Repository) -> Vec<String> {
    let mut findings = Vec::new();
    for page in repository.files("md") {
        let text = repository.read(&page);
        for word in commands(&text).into_iter().flat_map(str::split_whitespace) {
            if word.starts_with("deploy/") && !repository.has(Path::new(word)) {
                findings.push(format!("{}: {word}", page.display()));
            }
        }
    }
    findings
}

/// The lines of a page's `sh` blocks, and the lines of its `console` blocks that have a prompt.
fn commands(text: &str) -> Vec<&str> {
    let mut commands = Vec::new();
    for block in text.split("```").skip(1).step_by(2) {
        let mut lines = block.lines();
        match lines.next() {
            Some("sh") => commands.extend(lines),
            Some("console") => commands.extend(lines.filter_map(|line| line.strip_prefix("$ "))),
            _ => {}
        }
    }
    commands
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_file_or_heading_is_a_broken_link_on_any_page() {
        let repository = Repository::with(&[
            ("README.md", "[good](docs/guides/a.md#the-nodes-plan) [web](https://example.com/a)"),
            ("CONTRIBUTING.md", "# Tests\n[good](#tests) [good](docs) [bad](docs/gone.md)"),
            ("docs/guides/a.md", "## The node's `plan`\n[bad](../../CONTRIBUTING.md#gone)"),
        ]);
        assert_eq!(
            broken_links(&repository),
            ["CONTRIBUTING.md: docs/gone.md", "docs/guides/a.md: ../../CONTRIBUTING.md#gone"]
        );
    }

    #[test]
    fn a_missing_path_counts_in_a_command_and_not_in_prose_or_output() {
        let page = "deploy/prose\n```sh\ncat deploy/here deploy/a\n```\n\
                    ```console\n$ cat deploy/b\ndeploy/output\n```\n";
        let repository = Repository::with(&[("a.md", page), ("deploy/here", "")]);
        assert_eq!(missing_deploy_paths(&repository), ["a.md: deploy/a", "a.md: deploy/b"]);
    }
}
