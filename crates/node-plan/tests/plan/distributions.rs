//! Each distribution's row, and where runtimes' files go.

use std::collections::BTreeSet;

use shimwright_containerd_config::{Generator, Release};
use shimwright_node_plan::distribution::{self, Limit};
use shimwright_node_plan::files::MemoryFiles;
use shimwright_node_plan::placement::install_root;
use shimwright_node_plan::record::Engine;

fn unit_for(stated: Option<&str>, existing: &[&str]) -> &'static str {
    distribution::at_rest(stated.map(Into::into), |path| existing.contains(&path.as_str())).units[0]
}

#[test]
fn each_distribution_is_told_by_its_config_even_beside_dockers_containerd() {
    for (config, unit) in [
        ("/var/lib/rancher/k3s/agent/etc/containerd/config.toml", "k3s.service"),
        ("/var/lib/rancher/rke2/agent/etc/containerd/config.toml", "rke2-server.service"),
        ("/etc/k0s/containerd.toml", "k0scontroller.service"),
        (
            "/var/snap/microk8s/current/args/containerd.toml",
            "snap.microk8s.daemon-containerd.service",
        ),
        ("/etc/crio/crio.conf", "crio.service"),
        ("/etc/crio/crio.conf.d", "crio.service"),
    ] {
        assert_eq!(unit_for(None, &["/etc/containerd/config.toml", config]), unit);
        assert_eq!(unit_for(Some(config), &[]), unit);
    }
}

#[test]
fn an_empty_root_or_an_unknown_config_is_plain_containerds() {
    assert_eq!(unit_for(None, &[]), "containerd.service");
    assert_eq!(unit_for(Some("/etc/other.toml"), &["/etc/crio/crio.conf"]), "containerd.service");
}

#[test]
fn no_row_inherits_another_rows_config_or_image_store() {
    let rows = distribution::all().count();
    assert_eq!(BTreeSet::from_iter(distribution::all().map(|row| row.config)).len(), rows);
    assert_eq!(BTreeSet::from_iter(distribution::all().map(|row| row.image_store)).len(), rows);
}

#[test]
fn a_running_containerd_is_told_by_its_binary_wherever_its_data_directory_is() {
    let moved = "/srv/agent/etc/containerd/config.toml";
    let behind = |binary: &str| {
        distribution::containerd_behind(binary.into(), |path| path.as_str() == moved)
    };
    for binary in ["/srv/data/1f/bin/k3s", "/srv/data/1f/bin/containerd"] {
        let found = behind(binary).unwrap();
        assert_eq!(found.binary, "/srv/data/1f/bin/containerd");
        assert_eq!(found.config, moved);
        assert!(!found.stands_alone);
    }
    assert_eq!(behind("/bin/k3s").unwrap().config, distribution::K3S.config);
    assert!(behind("/usr/bin/containerd").unwrap().stands_alone);
    assert_eq!(behind("/usr/bin/crio"), None);
}

#[test]
fn sealed_systems_are_refused_and_flatcars_config_is_copied() {
    assert!(matches!(distribution::limit_of("talos"), Some(Limit::Sealed(_))));
    assert!(matches!(distribution::limit_of("bottlerocket"), Some(Limit::Sealed(_))));
    assert!(matches!(distribution::limit_of("flatcar"), Some(Limit::ConfigIsCopiedTo(_))));
    assert_eq!(distribution::limit_of("debian"), None);
}

#[test]
fn only_k0s_with_containerd_1_warns_of_its_upgrade() {
    let warning = |generator: Option<Generator>, major: u32| {
        let config = "/etc/k0s/containerd.toml".into();
        distribution::warning_for(&Engine::Containerd {
            release: Release::new(major, 0),
            config,
            generator,
        })
    };
    assert!(warning(Some(Generator::K0s), 1).unwrap().starts_with("k0s 1.36 refuses"));
    assert_eq!(warning(Some(Generator::K0s), 2), None);
    assert_eq!(warning(Some(Generator::K3s), 1), None);
    assert_eq!(warning(None, 1), None);
}

fn root_for(set: Option<&str>, files: &[&str], without_programs: &[&str]) -> String {
    let mut node = MemoryFiles::default();
    node.texts.extend(files.iter().map(|path| (path.into(), String::new())));
    node.without_programs.extend(without_programs.iter().map(Into::into));
    install_root(set.map(Into::into), &node)
        .map_or_else(|refusal| refusal.to_string(), String::from)
}

#[test]
fn the_install_root_is_the_first_usual_one_that_can_hold_programs() {
    let of_gke = ["/home/kubernetes/bin/kubelet", "/var/lib/kubelet/config"];
    assert_eq!(root_for(None, &of_gke, &[]), "/opt/shimwright");
    assert_eq!(root_for(None, &of_gke, &["/opt"]), "/home/kubernetes/bin/shimwright");
    assert_eq!(root_for(None, &of_gke[1..], &["/opt"]), "/var/lib/shimwright-runtimes");
    assert!(root_for(None, &of_gke, &["/"]).contains("set installer.installRoot"));
}

#[test]
fn an_install_root_that_is_set_is_used_or_refused_and_never_replaced() {
    assert_eq!(root_for(Some("/srv/my runtimes"), &[], &[]), "/srv/my runtimes");
    assert!(root_for(Some("/srv/runtimes"), &[], &["/srv"]).contains("read-only or noexec"));
    assert!(root_for(Some("/srv/it's"), &[], &[]).contains("holds a quote"));
}
