//! Finds closures that call an argument `it`.

use proc_macro2::{TokenStream, TokenTree};

use crate::repository::Repository;
use crate::tokens::{is_punct, is_word, starts_with_double};

/// The keywords that a closure can follow. After any other word, `|` is an operator.
const KEYWORDS_BEFORE_A_CLOSURE: [&str; 5] = ["async", "break", "move", "mut", "return"];

/// Each closure in any Rust file that calls an argument `it`, as `file: |arguments|`.
pub(crate) fn with_an_argument_called_it(repository: &Repository) -> Vec<String> {
    let mut findings = Vec::new();
    for file in repository.files("rs") {
        let name = file.display();
        let code = repository.read(&file).parse().unwrap_or_else(|error| panic!("{name}: {error}"));
        for arguments in argument_lists(code) {
            if mentions_it(arguments.clone()) {
                findings.push(format!("{name}: |{arguments}|"));
            }
        }
    }
    findings
}

/// What stands between the bars of each closure that has arguments.
fn argument_lists(code: TokenStream) -> Vec<TokenStream> {
    let tokens = Vec::from_iter(code);
    let mut lists = Vec::new();
    let mut index = 0;
    while let Some(token) = tokens.get(index) {
        let after = &tokens[index + 1..];
        if let TokenTree::Group(group) = token {
            lists.extend(argument_lists(group.stream()));
        } else if starts_with_double(&tokens[index..], '|') {
            // This is a logical or, or a closure with no arguments.
            index += 1;
        } else if is_punct(token, '|')
            && !tokens[..index].last().is_some_and(ends_an_operand)
            && let Some(length) = after.iter().position(|token| is_punct(token, '|'))
        {
            lists.push(after[..length].iter().cloned().collect());
            index += length + 1;
        }
        index += 1;
    }
    lists
}

fn ends_an_operand(token: &TokenTree) -> bool {
    match token {
        TokenTree::Ident(word) => !KEYWORDS_BEFORE_A_CLOSURE.iter().any(|keyword| word == keyword),
        TokenTree::Punct(punct) => punct.as_char() == '?',
        TokenTree::Group(_) | TokenTree::Literal(_) => true,
    }
}

fn mentions_it(arguments: TokenStream) -> bool {
    arguments.into_iter().any(|token| match token {
        TokenTree::Group(pattern) => mentions_it(pattern.stream()),
        token => is_word(&token, "it"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn findings(code: &str) -> Vec<String> {
        with_an_argument_called_it(&Repository::with(&[("a.rs", code)]))
    }

    #[test]
    fn a_finding_names_the_file_and_the_arguments() {
        assert_eq!(findings("list.map(|it| it.name)"), ["a.rs: |it|"]);
    }

    #[test]
    fn every_form_of_argument_is_found() {
        for code in [
            "let f = |it: &str| 1;",
            "f(move |mut it| 1)",
            "f(async |it| 1)",
            "f(0, |sum, it| 1)",
            "f(|&(_, it)| 1)",
            "f(|outer| |it| 1)",
            "f(|| g(|it| 1))",
            "assert!(a || list.any(|it| true))",
        ] {
            assert_eq!(findings(code).len(), 1, "{code}");
        }
    }

    #[test]
    fn other_uses_of_the_word_and_of_bars_are_not_found() {
        for code in [
            "f(|item| it)",
            "a || it || b",
            "a | it | b",
            "f()? | it | b",
            "f(|| it || b)",
            "f(|a| it, |b| it)",
            r#"f("|it|") // |it|"#,
        ] {
            assert_eq!(findings(code), [""; 0], "{code}");
        }
    }
}
