//! Loads a crate's modules, with the names that each defines, imports and mentions.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::parse::{ParseStream, Parser};
use syn::{Attribute, Expr, ExprLit, Ident, Item, ItemMod, Lit, Visibility};

use super::paths::{self, Import, Mentions, Segments};
use crate::repository::Repository;

/// The names of the modules that lead from a crate's root to a module. The root's path is empty.
pub(super) type ModulePath = Vec<String>;

/// A crate's modules, without the code that only its unit tests compile.
pub(super) type Modules = BTreeMap<ModulePath, Module>;

#[derive(Default)]
pub(super) struct Module {
    /// The items that the module defines, except for modules.
    pub(super) defined: BTreeSet<String>,
    /// The path behind each name that the module imports or re-exports.
    pub(super) imported: BTreeMap<String, Segments>,
    /// The paths that the module imports or re-exports with `*`.
    pub(super) globs: Vec<Segments>,
    /// The paths that the module needs for its own code. A re-export alone is not among them.
    pub(super) needed: Vec<Segments>,
}

impl Module {
    fn add_import(&mut self, import: Import, visibility: &Visibility) {
        match import {
            Import::Named { name, path } => {
                // A private import counts as needed even if its name does not appear again, since a
                // trait is imported for its methods.
                if let Visibility::Inherited = visibility {
                    self.needed.push(path.clone());
                }
                self.imported.insert(name, path);
            }
            Import::Glob(path) => self.globs.push(path),
        }
    }
}

/// Loads the crate whose root is the file `root`.
pub(super) fn load(repository: &Repository, root: &Path) -> Modules {
    let mut loader = Loader { repository, modules: Modules::new() };
    loader.load_file(ModulePath::new(), root, root.parent().unwrap());
    loader.modules
}

struct Loader<'a> {
    repository: &'a Repository,
    modules: Modules,
}

/// Where the files of a module's children are.
struct Directories<'a> {
    /// The directory of a child that is declared as a plain `mod name;`.
    children: &'a Path,
    /// The directory that a `#[path]` attribute starts from.
    path_attributes: &'a Path,
}

impl Loader<'_> {
    fn load_file(&mut self, path: ModulePath, file: &Path, children: &Path) {
        let syntax = syn::parse_file(&self.repository.read(file))
            .unwrap_or_else(|error| panic!("cannot parse {}: {error}", file.display()));
        let directories = Directories { children, path_attributes: file.parent().unwrap() };
        self.load_items(path, &syntax.items, &directories);
    }

    fn load_items(&mut self, path: ModulePath, items: &[Item], directories: &Directories<'_>) {
        let mut module = Module::default();
        for item in items.iter().filter(|item| !is_only_for_tests(item)) {
            match item {
                Item::Mod(child) => self.load_child(&path, child, directories),
                Item::Use(declaration) => {
                    for import in paths::imports(declaration) {
                        module.add_import(import, &declaration.vis);
                    }
                }
                _ => {
                    module.defined.extend(name_of(item).map(Ident::to_string));
                    let mentions = Mentions::of(item.to_token_stream());
                    module.needed.extend(mentions.paths);
                    for import in mentions.imports {
                        module.add_import(import, &Visibility::Inherited);
                    }
                }
            }
        }
        self.modules.insert(path, module);
    }

    fn load_child(&mut self, parent: &[String], child: &ItemMod, directories: &Directories<'_>) {
        let name = child.ident.to_string();
        let directory = directories.children.join(&name);
        let path = [parent, &[name]].concat();
        if let Some((_braces, items)) = &child.content {
            let inner = Directories { children: &directory, path_attributes: &directory };
            self.load_items(path, items, &inner);
        } else if let Some(relative) = child.attrs.iter().find_map(path_attribute) {
            let file = directories.path_attributes.join(relative);
            self.load_file(path, &file, file.parent().unwrap());
        } else if self.repository.has(&directory.join("mod.rs")) {
            self.load_file(path, &directory.join("mod.rs"), &directory);
        } else {
            self.load_file(path, &directory.with_extension("rs"), &directory);
        }
    }
}

/// Whether an item has `#[cfg(test)]`.
fn is_only_for_tests(item: &Item) -> bool {
    // syn keeps each kind of item's attributes in a field of its own. Every item's tokens start
    // with them, so they are parsed from there.
    let leading_attributes = |input: ParseStream<'_>| {
        let attributes = input.call(Attribute::parse_outer)?;
        input.parse::<TokenStream>()?;
        Ok(attributes)
    };
    leading_attributes.parse2(item.to_token_stream()).unwrap().iter().any(|attribute| {
        attribute.path().is_ident("cfg")
            && attribute.parse_args::<Ident>().is_ok_and(|condition| condition == "test")
    })
}

fn path_attribute(attribute: &Attribute) -> Option<PathBuf> {
    match &attribute.meta.require_name_value().ok()?.value {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) if attribute.path().is_ident("path") => {
            Some(text.value().into())
        }
        _ => None,
    }
}

fn name_of(item: &Item) -> Option<&Ident> {
    match item {
        Item::Const(item) => Some(&item.ident),
        Item::Enum(item) => Some(&item.ident),
        Item::Fn(item) => Some(&item.sig.ident),
        Item::Macro(item) => item.ident.as_ref(),
        Item::Static(item) => Some(&item.ident),
        Item::Struct(item) => Some(&item.ident),
        Item::Trait(item) => Some(&item.ident),
        Item::Type(item) => Some(&item.ident),
        Item::Union(item) => Some(&item.ident),
        _ => None,
    }
}
