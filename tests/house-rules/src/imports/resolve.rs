//! Follows a path, through any re-exports, to the module that defines its item.

use super::modules::{ModulePath, Modules};

/// The module that defines the item at `path`, which is written in the module `from`.
///
/// Returns `None` for a path that leads out of the crate, to a module, or to nothing.
pub(super) fn definer(modules: &Modules, from: &[String], path: &[String]) -> Option<ModulePath> {
    match (Resolver { modules, open_lookups: Vec::new() }).follow(from, path, Wanted::Item)? {
        Target::ItemOf(module) => Some(module),
        Target::Module(_) | Target::OtherCrate => None,
    }
}

enum Target {
    Module(ModulePath),
    ItemOf(ModulePath),
    OtherCrate,
}

/// Which meaning wins when a module and a function share a name, as with `pub use plan::plan`.
#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Module,
    Item,
}

#[derive(PartialEq)]
struct Lookup {
    module: ModulePath,
    name: String,
}

struct Resolver<'a> {
    modules: &'a Modules,
    /// The lookups that are under way. `use glob::glob`, or two modules that import each other with
    /// `*`, would otherwise repeat one for ever.
    open_lookups: Vec<Lookup>,
}

impl Resolver<'_> {
    fn follow(&mut self, from: &[String], path: &[String], wanted: Wanted) -> Option<Target> {
        let mut module = from.to_vec();
        for (index, segment) in path.iter().enumerate() {
            let wanted = if index + 1 == path.len() { wanted } else { Wanted::Module };
            match segment.as_str() {
                "crate" => module.clear(),
                "self" => {}
                "super" => module.truncate(module.len().checked_sub(1)?),
                name => match self.look_up(&module, name, wanted) {
                    Some(Target::Module(inner)) => module = inner,
                    Some(target) => return Some(target),
                    None if index == 0 => return Some(Target::OtherCrate),
                    // The code compiles, so a macro in this module defines the name.
                    None => return Some(Target::ItemOf(module)),
                },
            }
        }
        Some(Target::Module(module))
    }

    fn look_up(&mut self, path: &[String], name: &str, wanted: Wanted) -> Option<Target> {
        let module = &self.modules[path];
        let child = [path, &[name.to_owned()]].concat();
        let has_child = self.modules.contains_key(&child);
        let has_item = module.defined.contains(name) || module.imported.contains_key(name);
        if has_child && (wanted == Wanted::Module || !has_item) {
            return Some(Target::Module(child));
        }
        if module.defined.contains(name) {
            return Some(Target::ItemOf(path.to_vec()));
        }
        let lookup = Lookup { module: path.to_vec(), name: name.to_owned() };
        if self.open_lookups.contains(&lookup) {
            return None;
        }
        self.open_lookups.push(lookup);
        let target = match module.imported.get(name) {
            Some(imported) => self.follow(path, imported, wanted),
            None => module.globs.iter().find_map(|glob| {
                match self.follow(path, glob, Wanted::Module)? {
                    Target::Module(source) => self.look_up(&source, name, wanted),
                    Target::ItemOf(_) | Target::OtherCrate => None,
                }
            }),
        };
        self.open_lookups.pop();
        target
    }
}
