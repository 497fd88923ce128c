//! Questions about Rust tokens.
//!
//! The checks read code as tokens, because a syntax tree does not reach into macros such as
//! `assert!` and `json!`.

use proc_macro2::{Spacing, TokenTree};

pub(crate) fn is_punct(token: &TokenTree, character: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == character)
}

pub(crate) fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident == word)
}

/// Whether `tokens` start with an operator that is `character` twice, such as `::` or `||`.
pub(crate) fn starts_with_double(tokens: &[TokenTree], character: char) -> bool {
    let [TokenTree::Punct(first), second, ..] = tokens else { return false };
    first.as_char() == character && first.spacing() == Spacing::Joint && is_punct(second, character)
}
