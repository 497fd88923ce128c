//! Reads the paths that a piece of code mentions or imports.

use proc_macro2::{TokenStream, TokenTree};
use syn::{ItemUse, UseTree};

use crate::tokens::{is_punct, is_word, starts_with_double};

/// A path as it is written, such as `["crate", "a", "Thing"]`.
pub(super) type Segments = Vec<String>;

/// One leaf of a `use` declaration.
pub(super) enum Import {
    /// `use path as name`, or `use path` with its last segment as the name.
    Named { name: String, path: Segments },
    /// `use path::*`.
    Glob(Segments),
}

/// The leaves of a `use` declaration.
pub(super) fn imports(declaration: &ItemUse) -> Vec<Import> {
    leaves(&declaration.tree, &[])
}

fn leaves(tree: &UseTree, prefix: &[String]) -> Vec<Import> {
    let extended = |segment: &syn::Ident| {
        let mut path = prefix.to_vec();
        // `a::{self}` imports `a`.
        if segment != "self" || prefix.is_empty() {
            path.push(segment.to_string());
        }
        path
    };
    match tree {
        UseTree::Path(step) => leaves(&step.tree, &extended(&step.ident)),
        UseTree::Group(group) => group.items.iter().flat_map(|tree| leaves(tree, prefix)).collect(),
        UseTree::Glob(_) => vec![Import::Glob(prefix.to_vec())],
        UseTree::Name(leaf) => {
            let path = extended(&leaf.ident);
            vec![Import::Named { name: path.last().unwrap().clone(), path }]
        }
        UseTree::Rename(leaf) => {
            vec![Import::Named { name: leaf.rename.to_string(), path: extended(&leaf.ident) }]
        }
    }
}

/// What an item's code refers to.
#[derive(Default)]
pub(super) struct Mentions {
    /// Every path, including the single words that turn out to be variables or keywords.
    pub(super) paths: Vec<Segments>,
    /// The `use` declarations inside functions.
    pub(super) imports: Vec<Import>,
}

impl Mentions {
    pub(super) fn of(code: TokenStream) -> Self {
        let mut mentions = Self::default();
        mentions.scan(code);
        mentions
    }

    fn scan(&mut self, code: TokenStream) {
        let tokens = Vec::from_iter(code);
        let mut rest = tokens.as_slice();
        while let [first, after @ ..] = rest {
            rest = match first {
                TokenTree::Group(group) => {
                    self.scan(group.stream());
                    after
                }
                TokenTree::Ident(_) => {
                    self.take_import(rest).unwrap_or_else(|| self.take_path(rest))
                }
                TokenTree::Punct(_) if starts_with_double(rest, '.') => &rest[2..],
                // The word after a single dot is a field or a method.
                TokenTree::Punct(_) if is_punct(first, '.') => without_a_word(after),
                // A word that follows `::` here is a type's item, as in `Vec::<u8>::new`.
                TokenTree::Punct(_) if starts_with_double(rest, ':') => without_a_word(&rest[2..]),
                TokenTree::Punct(_) | TokenTree::Literal(_) => after,
            };
        }
    }

    /// If `tokens` start with a `use` declaration, keeps its imports and returns the tokens after
    /// it.
    fn take_import<'a>(&mut self, tokens: &'a [TokenTree]) -> Option<&'a [TokenTree]> {
        if !is_word(tokens.first()?, "use") {
            return None;
        }
        let semicolon = tokens.iter().position(|token| is_punct(token, ';'))?;
        let (declaration, after) = tokens.split_at(semicolon + 1);
        self.imports.extend(imports(&syn::parse2(declaration.iter().cloned().collect()).ok()?));
        Some(after)
    }

    /// Keeps the path that `tokens` start with, and returns the tokens after it.
    fn take_path<'a>(&mut self, tokens: &'a [TokenTree]) -> &'a [TokenTree] {
        let mut path = vec![tokens[0].to_string()];
        let mut rest = &tokens[1..];
        if path == ["fn"] {
            // The next word declares a function or a method, and refers to nothing.
            return without_a_word(rest);
        }
        while starts_with_double(rest, ':')
            && let Some(TokenTree::Ident(segment)) = rest.get(2)
        {
            path.push(segment.to_string());
            rest = &rest[3..];
        }
        let is_before_a_colon = rest.first().is_some_and(|token| is_punct(token, ':'));
        let is_field_or_argument = is_before_a_colon && !starts_with_double(rest, ':');
        if path.len() > 1 || !is_field_or_argument {
            self.paths.push(path);
        }
        rest
    }
}

fn without_a_word(tokens: &[TokenTree]) -> &[TokenTree] {
    match tokens {
        [TokenTree::Ident(_), after @ ..] => after,
        _ => tokens,
    }
}
