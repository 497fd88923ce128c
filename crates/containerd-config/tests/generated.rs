//! Configs that a distribution writes anew at each start.
#![cfg(test)]

use std::collections::BTreeMap;

use camino::Utf8PathBuf;
use insta::assert_snapshot;
use shimwright_containerd_config::{
    Config, Edit, Error, Footprint, Generator, Handler, Release, Wanted,
};

type Disk = BTreeMap<Utf8PathBuf, String>;

const K3S: &str = "/k3s/agent/etc/containerd/config.toml";
const K3S_V2: &str = "/k3s/agent/etc/containerd/config.toml.tmpl";
const K3S_V3: &str = "/k3s/agent/etc/containerd/config-v3.toml.tmpl";
const BASE: &str = "{{ template \"base\" . }}";
const V2: &str = "version = 2\n[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.runc]\n";
const V3: &str = "version = 3\n[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc]\n";
const V1_7: Release = Release::new(1, 7);
const V2_1: Release = Release::new(2, 1);

fn disk(files: &[(&str, &str)]) -> Disk {
    files.iter().map(|(path, text)| (path.into(), (*text).to_owned())).collect()
}

fn handler(name: &str) -> Handler {
    Handler::oci_runtime(name, "/opt/program")
}

/// Edits the config at `root`, and writes the changes.
fn edit(
    disk: &mut Disk,
    root: &str,
    release: Release,
    ours: &Footprint,
    wanted: &[Handler],
) -> Result<Edit, Error> {
    let generator = Generator::of(root.into(), disk)?.unwrap_or(Generator::Image("/copy".into()));
    let edit = Config::load(root.into(), release, disk)?.edit_generated(
        &generator,
        ours,
        &Wanted::of(wanted),
        disk,
    )?;
    for change in edit.changes.iter().cloned() {
        assert_ne!(change.path, root);
        match change.after {
            Some(text) => disk.insert(change.path, text),
            None => disk.remove(&change.path),
        };
    }
    Ok(edit)
}

/// The one file that installing writes. The first of `files` is the config. Also checks that a
/// second edit changes nothing, and that removal restores every file.
fn written(release: Release, files: &[(&str, &str)], handler: Handler) -> String {
    let (root, _) = files[0];
    let mut now = disk(files);
    let wanted = [handler];
    let added = edit(&mut now, root, release, &Footprint::default(), &wanted).unwrap();
    let again = edit(&mut now, root, release, &added.footprint, &wanted).unwrap();
    assert_eq!((again.changes, again.outdates_daemon), (Vec::new(), false));
    let offline = again.footprint.withdraw(&now).unwrap();
    assert_eq!(edit(&mut now, root, release, &again.footprint, &[]).unwrap().changes, offline);
    assert_eq!(now, disk(files));
    let [change] = &added.changes[..] else { panic!("{:?}", added.changes) };
    format!("--- {}\n{}", change.path, change.after.as_deref().unwrap())
}

#[test]
fn k3s_gets_a_template_that_extends_its_own() {
    assert_snapshot!(written(V2_1, &[(K3S, V3)], handler("crun")));
}

#[test]
fn k3s_keeps_reading_the_template_that_it_read_before() {
    let path = |release, files: &[(&str, &str)]| written(release, files, handler("a"));
    assert!(path(V1_7, &[(K3S, V2)]).starts_with(&format!("--- {K3S_V2}\n{BASE}\n")));
    assert!(path(V2_1, &[(K3S, V2), (K3S_V2, BASE)]).starts_with(&format!("--- {K3S_V2}\n")));
    let both = [(K3S, V3), (K3S_V2, BASE), (K3S_V3, "{{ mine }}\r\n")];
    assert!(path(V2_1, &both).starts_with(&format!("--- {K3S_V3}\n{{{{ mine }}}}\r\n")));
}

#[test]
fn k3s_gets_a_drop_in_only_if_it_imports_one() {
    let config = format!("imports = ['config-v3.toml.d/*.toml']\n{V3}");
    assert_snapshot!(written(V2_1, &[(K3S, &config)], handler("crun")));
}

#[test]
fn a_template_that_comes_to_hide_ours_takes_the_block_over() {
    let mut now = disk(&[(K3S, V2)]);
    let wanted = [handler("a")];
    let added = edit(&mut now, K3S, V1_7, &Footprint::default(), &wanted).unwrap();
    now.extend(disk(&[(K3S, V3), (K3S_V3, BASE)]));
    edit(&mut now, K3S, V2_1, &added.footprint, &wanted).unwrap();
    assert!(now[&Utf8PathBuf::from(K3S_V3)].contains("runtimes.a]"));
    assert!(!now.contains_key(&Utf8PathBuf::from(K3S_V2)));
}

#[test]
fn a_users_text_is_no_marker_in_a_template() {
    let mut hostile = handler("a");
    hostile.options.insert("Root".to_owned(), "{{{ .Secret }} ${SNAP}".into());
    let files = [("/args/containerd.toml", V2), ("/args/containerd-template.toml", "# ${SNAP}\n")];
    let text = written(V1_7, &files, hostile);
    assert_snapshot!(text);
    assert_eq!((text.matches("${").count(), text.matches("{{").count()), (1, 0));
}

#[test]
fn k0s_gets_a_minimal_drop_in_at_its_own_version() {
    let root = "# k0s_managed=true\nversion = 2\nimports = ['/run/k0s/cri.toml']\n";
    let files = [("/etc/k0s/containerd.toml", root), ("/run/k0s/cri.toml", V2)];
    assert_snapshot!(written(V1_7, &files, handler("a")));
}

#[test]
fn a_copy_of_a_read_only_config_follows_its_original() {
    let mut now = disk(&[("/usr/config.toml", V2)]);
    let wanted = [handler("a")];
    let added = edit(&mut now, "/usr/config.toml", V1_7, &Footprint::default(), &wanted).unwrap();
    now.insert("/usr/config.toml".into(), format!("oom_score = 1\n{V2}"));
    let updated = edit(&mut now, "/usr/config.toml", V1_7, &added.footprint, &wanted).unwrap();
    let copy = &now[&Utf8PathBuf::from("/copy")];
    assert!(updated.outdates_daemon && copy.contains("oom_score") && copy.contains("runtimes.a]"));
}

#[test]
fn writing_runc_out_in_a_copy_needs_no_restart() {
    let mut now = disk(&[("/usr/config.toml", "version = 2\n")]);
    let wanted = [handler("a")];
    let added = edit(&mut now, "/usr/config.toml", V2_1, &Footprint::default(), &wanted).unwrap();
    let copy = now.get_mut(&Utf8PathBuf::from("/copy")).unwrap();
    let blocks = copy.split("\n# Added by Shimwright.\n");
    *copy = blocks.filter(|block| !block.contains("runtimes.runc]")).collect();
    let mended = edit(&mut now, "/usr/config.toml", V2_1, &added.footprint, &wanted).unwrap();
    assert_eq!((mended.changes.len(), mended.outdates_daemon), (1, false));
}

#[test]
fn what_would_not_survive_the_next_start_is_refused() {
    let refusal = |files: &[(&str, &str)]| {
        let result = edit(&mut disk(files), K3S, V2_1, &Footprint::default(), &[handler("runc2")]);
        result.unwrap_err().to_string()
    };
    let taken = format!("{V3}[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc2]");
    let refusals = [
        refusal(&[]),
        refusal(&[(K3S, &taken)]),
        refusal(&[(K3S, "version = 3\nplugins = {}")]),
        refusal(&[(K3S, V3), (K3S_V3, "# Shimwright's part ends here.")]),
    ];
    assert_snapshot!(refusals.join("\n"));
}

/// A handler as kata-deploy writes it, under this plugin id.
fn kata_deploys(plugin: &str) -> String {
    let table = format!("plugins.\"{plugin}\".containerd.runtimes.kata-qemu");
    format!(
        "[{table}]\n  runtime_type = \"io.containerd.kata-qemu.v2\"\n  pod_annotations = [\n    \"io.katacontainers.*\",\n  ]\n\
         [{table}.options]\n  ConfigPath = \"/opt/kata/configuration-qemu.toml\"\n"
    )
}

fn adopting(name: &str) -> [Handler; 1] {
    let mut handler = handler(name);
    handler.adopt = true;
    [handler]
}

/// The files after `kata-qemu` is adopted. The first of `files` is the config.
fn after_adoption(release: Release, files: &[(&str, &str)]) -> Disk {
    let mut now = disk(files);
    edit(&mut now, files[0].0, release, &Footprint::default(), &adopting("kata-qemu")).unwrap();
    now
}

fn text<'a>(disk: &'a Disk, path: &str) -> &'a str {
    &disk[&Utf8PathBuf::from(path)]
}

#[test]
fn another_installers_handler_is_adopted_from_a_template() {
    const AFTER: &str = "[debug]\nlevel = 'debug'\n";
    let theirs = kata_deploys("io.containerd.grpc.v1.cri");
    let config = format!("{V2}{theirs}{AFTER}");
    let microk8s = ("/args/containerd.toml", "/args/containerd-template.toml");
    for (root, path) in [(K3S, K3S_V2), microk8s] {
        // An installer appends to a copy of the config, or to a template that is no TOML.
        for before in [V2.to_owned(), format!("{BASE}\n")] {
            let template = format!("{before}{theirs}{AFTER}");
            let mut now = disk(&[(root, &config), (path, &template)]);
            let wanted = adopting("kata-qemu");
            let adopted = edit(&mut now, root, V1_7, &Footprint::default(), &wanted).unwrap();
            let edited = text(&now, path).to_owned();
            assert!(edited.starts_with(&format!("{before}{AFTER}")), "{edited}");
            assert!(edited.contains("/opt/program") && !edited.contains("/opt/kata"), "{edited}");

            let early = edit(&mut now, root, V1_7, &adopted.footprint, &wanted).unwrap();
            assert_eq!(early.changes, Vec::new());

            // The distribution renders the template at its next start.
            now.insert(root.into(), edited.replace(BASE, V2));
            let again = edit(&mut now, root, V1_7, &adopted.footprint, &wanted).unwrap();
            assert_eq!((again.changes, again.outdates_daemon), (Vec::new(), false));
            edit(&mut now, root, V1_7, &again.footprint, &[]).unwrap();
            assert_eq!(text(&now, path), format!("{before}{AFTER}"));
        }
    }
}

#[test]
fn another_installers_handler_is_adopted_from_a_file_that_k3s_imports() {
    const FOLDER: &str = "/k3s/agent/etc/containerd/config-v3.toml.d";
    let theirs = kata_deploys("io.containerd.cri.v1.runtime");
    let drop_in = format!("{FOLDER}/kata-deploy.toml");
    let config = format!("imports = ['config-v3.toml.d/*.toml']\n{V3}");
    let now = after_adoption(V2_1, &[(K3S, &config), (&drop_in, &theirs)]);
    assert_eq!(text(&now, &drop_in), "");
    assert!(text(&now, &format!("{FOLDER}/shimwright.toml")).contains("/opt/program"));

    let import = "/opt/kata/containerd/config.d/kata-deploy.toml";
    let config = format!("imports = ['{import}']\n{V3}");
    let now = after_adoption(V2_1, &[(K3S, &config), (K3S_V2, &config), (import, &theirs)]);
    assert_eq!(text(&now, import), "");
    assert!(text(&now, K3S_V2).contains("/opt/program"));
}

#[test]
fn another_installers_handler_is_adopted_from_a_drop_in_that_k0s_merges() {
    let theirs = kata_deploys("io.containerd.grpc.v1.cri");
    let root = "# k0s_managed=true\nversion = 2\nimports = ['/run/k0s/cri.toml']\n";
    let merged = format!("{V2}{theirs}");
    let drop_in = "/etc/k0s/containerd.d/kata-containers.toml";
    let files: [(&str, &str); 3] =
        [("/etc/k0s/containerd.toml", root), ("/run/k0s/cri.toml", &merged), (drop_in, &theirs)];
    let now = after_adoption(V1_7, &files);
    assert_eq!(text(&now, drop_in), "");
    assert_eq!(text(&now, "/run/k0s/cri.toml"), merged);
    assert!(text(&now, "/etc/k0s/containerd.d/shimwright.toml").contains("/opt/program"));
}

#[test]
fn a_handler_that_would_come_back_or_is_the_default_is_not_adopted() {
    let theirs = kata_deploys("io.containerd.grpc.v1.cri");
    let config = format!("{V2}{theirs}");
    let as_default = format!(
        "{config}[plugins.'io.containerd.grpc.v1.cri'.containerd]\ndefault_runtime_name = 'kata-qemu'\n"
    );
    let with_condition = format!("{config}{{{{ if .Debug }}}}\nTrace = true\n{{{{ end }}}}\n");
    let cases: [(&str, &str); 3] =
        [(&config, BASE), (&config, &with_condition), (&as_default, &as_default)];
    for (config, template) in cases {
        let mut now = disk(&[(K3S, config), (K3S_V2, template)]);
        let result = edit(&mut now, K3S, V1_7, &Footprint::default(), &adopting("kata-qemu"));
        assert!(matches!(result, Err(Error::HandlerTaken { .. })), "{template}");
    }
}
