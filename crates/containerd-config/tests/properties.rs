//! Invariants of editing, on generated documents.
#![cfg(test)]

use std::collections::BTreeMap;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use shimwright_containerd_config::{Config, Footprint, Handler, Release, Snapshotter, Wanted};
use toml::{Table, Value};

const ROOT: &str = "/etc/containerd/config.toml";
const IDS: [&str; 3] = ["cri", "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"];

/// A table and the way it is written.
#[derive(Debug, Clone)]
struct Tree {
    style: Style,
    quote: char,
    settings: BTreeMap<String, &'static str>,
    children: Vec<(&'static str, Tree)>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Style {
    Header,
    Dotted,
    Inline,
}

fn tree(children: impl Strategy<Value = Vec<(&'static str, Tree)>>) -> impl Strategy<Value = Tree> {
    let values =
        ["1", "true", "nan", "'é # }'", "[ 1,2 ]", "false", "\"\"\"\n[not.a.table]\n\"\"\"", "{}"];
    let styles = [Style::Header, Style::Header, Style::Dotted, Style::Inline];
    let settings = btree_map(
        "k[a-c]|level|disable_snapshot_annotations|discard_unpacked_layers",
        select(values.to_vec()),
        0..3,
    );
    (select(styles.to_vec()), select(vec!['"', '\'']), settings, children)
        .prop_map(|(style, quote, settings, children)| Tree { style, quote, settings, children })
}

/// Some of `names`, each with a tree of its own.
fn some_of(
    names: &[&'static str],
    child: impl Strategy<Value = Tree>,
) -> impl Strategy<Value = Vec<(&'static str, Tree)>> {
    let names = names.to_vec();
    vec(proptest::option::weighted(0.8, child), names.len()).prop_map(move |trees| {
        names.iter().zip(trees).filter_map(|(name, tree)| Some((*name, tree?))).collect()
    })
}

impl Tree {
    fn key(&self, name: &str) -> String {
        let quote = self.quote;
        if name.contains('.') { format!("{quote}{name}{quote}") } else { name.to_owned() }
    }

    /// Each `key = value` of this table, those of its dotted and inline children included.
    fn pairs(&self, prefix: &str, in_braces: bool) -> Vec<String> {
        let own = self.settings.iter().map(|(key, value)| format!("{prefix}{key} = {value}"));
        let mut pairs: Vec<_> = own.collect();
        for (name, child) in &self.children {
            let key = format!("{prefix}{}", child.key(name));
            match child.style {
                Style::Header if !in_braces => {}
                Style::Dotted => pairs.extend(child.pairs(&format!("{key}."), in_braces)),
                _ => pairs.push(format!("{key} = {{ {} }}", child.pairs("", true).join(" ,"))),
            }
        }
        pairs
    }

    fn write_body(&self, text: &mut String) {
        text.extend(self.pairs("", false).iter().map(|pair| format!("  {pair} # why\n")));
    }

    fn write_headers(&self, path: &[&str], text: &mut String) {
        for (name, child) in self.children.iter().filter(|(_, child)| child.style != Style::Inline)
        {
            let path = [path, &[name]].concat();
            if child.style == Style::Header {
                let keys: Vec<_> = path.iter().map(|name| child.key(name)).collect();
                text.push_str(&format!("\n# about {name}\n\t[ {} ]\n", keys.join(".")));
                child.write_body(text);
            }
            child.write_headers(&path, text);
        }
    }
}

fn document() -> impl Strategy<Value = String> {
    let leaf = tree(Just(Vec::new()));
    let runtimes = tree(some_of(&["runc", "theirs"], leaf)).boxed();
    let plugin =
        tree(some_of(&["containerd"], tree(some_of(&["runtimes"], runtimes)).boxed())).boxed();
    const ALL: [&str; 4] = [IDS[0], IDS[1], IDS[2], "io.containerd.cri.v1.images"];
    let root =
        tree(some_of(&["debug", "plugins", "proxy_plugins"], tree(some_of(&ALL, plugin)).boxed()));
    let version =
        select(vec!["", "version = 1\n", "version=2\n", "version = 3\n", "version = 4\n"]);
    let imports = select(vec!["", "", "imports = ['conf.d/*.toml']\n"]);
    let ending = select(vec!["", "\n", "\n\n", "\n# the end", " "]);
    (version, imports, root, ending, any::<bool>()).prop_map(
        |(version, imports, root, ending, crlf)| {
            let mut text = [version, imports].concat();
            root.write_body(&mut text);
            root.write_headers(&[], &mut text);
            let text = [text.trim_end(), ending].concat();
            if crlf { text.replace('\n', "\r\n") } else { text }
        },
    )
}

fn config() -> impl Strategy<Value = Config> {
    let releases =
        [(1, 6), (1, 7), (2, 1), (2, 3)].map(|(major, minor)| Release::new(major, minor));
    (proptest::option::weighted(0.95, document()), select(releases.to_vec())).prop_map(
        |(text, release)| {
            let files: BTreeMap<_, _> = text.map(|text| (ROOT.into(), text)).into_iter().collect();
            Config::load(ROOT.into(), release, &files).unwrap()
        },
    )
}

/// Any string, and often one that looks like TOML.
fn hostile() -> impl Strategy<Value = String> {
    prop_oneof!["(?s).{0,8}", r#"["'\\\[\]{}.,=# \n\r\x00\x1b\x7fa]{0,8}"#]
}

fn handlers() -> impl Strategy<Value = Vec<Handler>> {
    let value = prop_oneof![
        hostile().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        vec(hostile(), 0..3).prop_map(Value::from),
        btree_map(hostile(), hostile(), 0..3).prop_map(Value::from),
    ];
    let parts = (hostile(), btree_map(hostile(), value, 0..3), vec(hostile(), 0..2));
    btree_map(hostile(), parts, 1..4).prop_map(|handlers| {
        let handler =
            |(name, (path, options, annotations)): (String, (String, BTreeMap<_, _>, _))| {
                let mut handler = Handler::shim(&name, &path, None);
                handler.options = options.into_iter().collect();
                handler.pod_annotations = annotations;
                handler
            };
        handlers.into_iter().map(handler).collect()
    })
}

/// Handlers that use a snapshotter where the release lets them, and a log level.
fn everything(config: &Config, mut handlers: Vec<Handler>) -> Wanted {
    let mut with_snapshotter = handlers.clone();
    for handler in &mut with_snapshotter {
        handler.snapshotter = Some("remote".to_owned());
    }
    if config.edit(&Footprint::default(), &Wanted::of(&with_snapshotter)).is_ok() {
        handlers = with_snapshotter;
    }
    let mut wanted = Wanted::of(&handlers[1..]);
    wanted.snapshotters.push(Snapshotter::new("remote", handlers[0].path()));
    wanted.log_level = Some("debug".to_owned());
    wanted
}

fn texts(config: &Config) -> Vec<(String, String)> {
    config.files().map(|(path, text)| (path.to_string(), text.to_owned())).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn add_then_remove_is_the_identity(config in config(), first in handlers(), second in handlers()) {
        let added = config.edit(&Footprint::default(), &Wanted::of(&first)).unwrap();
        let replaced = added.config.edit(&added.footprint, &Wanted::of(&second)).unwrap();
        for edit in [added, replaced] {
            let removed = edit.config.edit(&edit.footprint, &Wanted::default()).unwrap();
            prop_assert_eq!(texts(&removed.config), texts(&config));
            prop_assert_eq!(removed.footprint, Footprint::default());
        }
    }

    #[test]
    fn settings_are_taken_back_byte_for_byte(config in config(), handlers in handlers()) {
        let wanted = everything(&config, handlers);
        let once = config.edit(&Footprint::default(), &wanted).unwrap();
        let twice = once.config.edit(&once.footprint, &wanted).unwrap();
        prop_assert_eq!(twice.changes, []);
        let removed = twice.config.edit(&twice.footprint, &Wanted::default()).unwrap();
        prop_assert_eq!(texts(&removed.config), texts(&config));
    }

    #[test]
    fn adding_twice_equals_adding_once(config in config(), handlers in handlers()) {
        let once = config.edit(&Footprint::default(), &Wanted::of(&handlers)).unwrap();
        let twice = once.config.edit(&once.footprint, &Wanted::of(&handlers)).unwrap();
        prop_assert_eq!(twice.changes, []);
        prop_assert_eq!(twice.footprint, once.footprint);
    }

    /// The new text is the old with one stretch inserted, so no key or comment can have changed.
    #[test]
    fn other_keys_and_comments_never_change(config in config(), handlers in handlers()) {
        for change in config.edit(&Footprint::default(), &Wanted::of(&handlers)).unwrap().changes {
            let before = change.before.unwrap_or_default();
            let after = change.after.unwrap();
            let kept = before.bytes().zip(after.bytes()).take_while(|(old, new)| old == new).count();
            let inserted_inside = after.as_bytes().ends_with(&before.as_bytes()[kept..]);
            prop_assert!(inserted_inside, "{before}\n-----\n{after}");
        }
    }

    #[test]
    fn any_string_stays_one_value(config in config(), handlers in handlers()) {
        let edit = config.edit(&Footprint::default(), &Wanted::of(&handlers)).unwrap();
        let written: Table = edit.changes[0].after.as_ref().unwrap().parse().unwrap();
        for handler in &handlers {
            let mut expected = Table::from_iter([("runtime_type".to_owned(), handler.path().into())]);
            if !handler.pod_annotations.is_empty() {
                expected.insert("pod_annotations".to_owned(), handler.pod_annotations.clone().into());
            }
            if !handler.options.is_empty() {
                expected.insert("options".to_owned(), handler.options.clone().into());
            }
            let entries: Vec<_> = (IDS.iter())
                .filter_map(|id| written["plugins"].get(id)?.get("containerd")?.get("runtimes")?.get(&handler.name))
                .collect();
            let expected = Value::Table(expected);
            prop_assert_eq!(entries, [&expected]);
        }
    }
}
