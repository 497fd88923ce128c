//! Builds the graph of which module imports which, and finds its circles.

use std::collections::{BTreeMap, VecDeque};

use super::modules::{self, ModulePath, Modules};
use super::resolve::definer;
use crate::repository::Repository;

/// For each module, the modules that it imports, each with one import as an example.
type Graph = BTreeMap<ModulePath, BTreeMap<ModulePath, String>>;

/// Describes the import circles of each library and program: the crate's root file, and then a
/// line for each import on the circle.
pub(crate) fn circles(repository: &Repository) -> Vec<String> {
    let mut findings = Vec::new();
    for root in repository.files("rs") {
        if !root.ends_with("src/lib.rs") && !root.ends_with("src/main.rs") {
            continue;
        }
        let graph = graph(&modules::load(repository, &root));
        for start in graph.keys() {
            if let Some(circle) = shortest_circle(&graph, start) {
                let imports = circle.windows(2).map(|pair| graph[pair[0]][pair[1]].as_str());
                let imports = Vec::from_iter(imports).join("\n  ");
                findings.push(format!("{}:\n  {imports}", root.display()));
            }
        }
    }
    findings
}

fn graph(modules: &Modules) -> Graph {
    let mut graph = Graph::new();
    for (importer, module) in modules {
        for path in &module.needed {
            let Some(imported) = definer(modules, importer, path) else { continue };
            if imported == *importer {
                continue;
            }
            // Seen from outside, a module includes the modules in it. So each end of the import is
            // cut off one level below the innermost module that holds both.
            let shared = importer.iter().zip(&imported).take_while(|(a, b)| a == b).count();
            let outline = |end: &[String]| Vec::from_iter(end.iter().take(shared + 1).cloned());
            graph.entry(outline(importer)).or_default().entry(outline(&imported)).or_insert_with(
                || format!("{} uses {} of {}", show(importer), path.join("::"), show(&imported)),
            );
        }
    }
    graph
}

/// The modules on the shortest way from `start` back to `start`, with `start` at both ends.
///
/// The way passes only modules that sort after `start`, so each circle is found from one module.
fn shortest_circle<'a>(graph: &'a Graph, start: &'a ModulePath) -> Option<Vec<&'a ModulePath>> {
    let mut reached = Vec::new();
    let mut ways = VecDeque::from([vec![start]]);
    while let Some(way) = ways.pop_front() {
        for next in graph.get(*way.last()?).into_iter().flat_map(BTreeMap::keys) {
            let longer = [way.as_slice(), &[next]].concat();
            if next == start {
                return Some(longer);
            }
            if next > start && !reached.contains(&next) {
                reached.push(next);
                ways.push_back(longer);
            }
        }
    }
    None
}

fn show(module: &[String]) -> String {
    if module.is_empty() { "the root".to_owned() } else { module.join("::") }
}
