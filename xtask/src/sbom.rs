//! Bills of materials, in CycloneDX: what is linked into each program, for one architecture.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use serde_json::{Value, json};
use shimwright_lab::Run;

use crate::cargo::{Arch, cargo};
use crate::error::{Error, Result};

/// The bill of materials of each of `packages`, in their order. Give the packages that one command
/// has built, because Cargo gives those the same features, and a feature can link another crate.
pub(crate) fn of(packages: &[&str], arch: Arch) -> Result<Vec<Value>> {
    let mut tree = cargo(&["tree", "--locked", "--color=never", "--target", &arch.target()]);
    // Build scripts and macros run on the building machine, and are not linked.
    tree.args(["--edges=normal,no-proc-macro", "--prefix=depth", "--format=|{p}|{l}"]);
    tree.args(packages.iter().flat_map(|name| ["--package", name]));
    let graph = Graph::parse(&tree.read()?)?;
    let libraries = toolchain_libraries(arch)?;
    packages.iter().map(|package| graph.document(package, &libraries)).collect()
}

/// The libraries that the compilers link into every static program.
fn toolchain_libraries(arch: Arch) -> Result<Vec<Value>> {
    let gcc = || Command::new(arch.cross_compiler().unwrap_or("gcc".to_owned()));
    let rustc = Command::new("rustc").arg("--version").read()?;
    let libgcc = gcc().arg("-dumpfullversion").read()?;
    let preprocess = ["-E", "-P", "-include", "features.h", "-"];
    let glibc = gcc().args(preprocess).feed(b"__GLIBC__ __GLIBC_MINOR__")?;
    let library = |name: &str, version: &str| json!({"type": "library", "bom-ref": name, "name": name, "version": version});
    Ok(vec![
        library("rust-std", rustc.split_whitespace().nth(1).unwrap_or_default()),
        library("libgcc", libgcc.trim()),
        library("glibc", &Vec::from_iter(glibc.split_whitespace()).join(".")),
    ])
}

/// The crates that `cargo tree` has printed, by their package URLs.
struct Graph(BTreeMap<String, Crate>);

struct Crate {
    name: String,
    version: String,
    /// An SPDX expression. It is empty if the crate's manifest has none.
    license: String,
    /// The package URLs of the crates that this one uses directly.
    dependencies: BTreeSet<String>,
}

impl Graph {
    fn parse(tree: &str) -> Result<Self> {
        let mut crates = BTreeMap::<String, Crate>::new();
        let mut ancestors: Vec<String> = Vec::new();
        for line in tree.lines().filter(|line| !line.is_empty()) {
            let (depth, found) = Crate::parse(line).ok_or_else(|| Error::Tree(line.to_owned()))?;
            let url = found.url();
            ancestors.truncate(depth);
            if let Some(parent) = ancestors.last().and_then(|parent| crates.get_mut(parent)) {
                parent.dependencies.insert(url.clone());
            }
            crates.entry(url.clone()).or_insert(found);
            ancestors.push(url);
        }
        Ok(Self(crates))
    }

    /// The crates that `program` uses, directly or not, in the order of their URLs.
    fn linked_into(&self, program: &Crate) -> Vec<&Crate> {
        let mut linked = BTreeMap::new();
        let mut pending = Vec::from_iter(&program.dependencies);
        while let Some(url) = pending.pop() {
            if let Some(found) = self.0.get(url)
                && linked.insert(url, found).is_none()
            {
                pending.extend(&found.dependencies);
            }
        }
        linked.into_values().collect()
    }

    /// The document has no time and no serial number, so the same build gives the same bytes.
    fn document(&self, package: &str, libraries: &[Value]) -> Result<Value> {
        let program = self.0.values().find(|found| found.name == package);
        let program = program.ok_or_else(|| Error::NotInTree(package.to_owned()))?;
        let mut components = libraries.to_vec();
        let mut direct = Vec::from_iter(libraries.iter().map(|library| library["bom-ref"].clone()));
        direct.extend(program.dependencies.iter().map(|url| json!(url)));
        let mut dependencies = vec![json!({"ref": program.url(), "dependsOn": direct})];
        for linked in self.linked_into(program) {
            components.push(linked.component("library"));
            dependencies.push(json!({"ref": linked.url(), "dependsOn": linked.dependencies}));
        }
        Ok(json!({
            "bomFormat": "CycloneDX",
            "specVersion": "1.5",
            "version": 1,
            "metadata": {"component": program.component("application")},
            "components": components,
            "dependencies": dependencies,
        }))
    }
}

impl Crate {
    /// Reads a line such as `2|ring v0.17.14|Apache-2.0 AND ISC`, and returns its depth too. Cargo
    /// ends the line with ` (*)` if it has printed the crate's dependencies before.
    fn parse(line: &str) -> Option<(usize, Self)> {
        let (depth, rest) = line.trim_end_matches(" (*)").split_once('|')?;
        let (package, license) = rest.rsplit_once('|')?;
        let mut words = package.split(' ');
        let found = Self {
            name: words.next()?.to_owned(),
            version: words.next()?.strip_prefix('v')?.to_owned(),
            // Older manifests write a slash for SPDX's OR.
            license: Vec::from_iter(license.split('/').map(str::trim)).join(" OR "),
            dependencies: BTreeSet::new(),
        };
        Some((depth.parse().ok()?, found))
    }

    fn url(&self) -> String {
        format!("pkg:cargo/{}@{}", self.name, self.version.replace('+', "%2B"))
    }

    fn component(&self, kind: &str) -> Value {
        let mut component = json!({
            "type": kind,
            "bom-ref": self.url(),
            "name": self.name,
            "version": self.version,
            "purl": self.url(),
        });
        if !self.license.is_empty() {
            component["licenses"] = json!([{"expression": self.license}]);
        }
        component
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TREE: &str = "\
0|installer v0.1.0 (/src/installer)|Apache-2.0
1|shared v1.0.0|MIT/Apache-2.0
2|toml v1.2.3+spec-1.1.0|
1|tar v0.4.0|MIT

0|operator v0.1.0 (/src/operator)|Apache-2.0
1|shared v1.0.0|MIT/Apache-2.0 (*)
";

    #[test]
    fn a_program_has_the_crates_that_were_printed_under_another_but_not_the_others_own() {
        let document = Graph::parse(TREE).unwrap().document("operator", &[]).unwrap();
        let components = document["components"].as_array().unwrap();
        let urls = Vec::from_iter(components.iter().map(|part| part["purl"].as_str().unwrap()));
        assert_eq!(urls, ["pkg:cargo/shared@1.0.0", "pkg:cargo/toml@1.2.3%2Bspec-1.1.0"]);
        assert_eq!(components[0]["licenses"], json!([{"expression": "MIT OR Apache-2.0"}]));
        assert_eq!(components[1].get("licenses"), None);
        assert_eq!(document["dependencies"][1], json!({"ref": urls[0], "dependsOn": [urls[1]]}));
    }

    #[test]
    fn a_line_that_is_not_understood_is_an_error_and_not_a_gap() {
        assert!(matches!(Graph::parse("[build-dependencies]"), Err(Error::Tree(_))));
    }
}
