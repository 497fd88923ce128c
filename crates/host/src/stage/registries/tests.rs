//! Registry configs of containerd and CRI-O, and where each makes a download look for an image.

use camino::Utf8Path;
use shimwright_artifact::{Location, Source};

use super::{containerd, crio};
use crate::sys::root::Root;

const HOSTS: &str = "config_path = '/none:/certs.d'";

fn node(files: &[(&str, &str)]) -> (tempfile::TempDir, Root) {
    let folder = tempfile::tempdir().unwrap();
    let root = Root::open(folder.path()).unwrap();
    for (path, content) in files {
        root.create_directory(Utf8Path::new(path).parent().unwrap()).unwrap();
        root.write(Utf8Path::new(path), content).unwrap();
    }
    (folder, root)
}

/// A source's URL, and each way in which it differs from a public registry.
fn describe(source: &Source) -> String {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace('\n', "+");
    let mut words = vec![source.to_string()];
    words.extend(source.stands_for.iter().map(|registry| format!("ns={registry}")));
    if !source.serves_tags {
        words.push("no-tags".to_owned());
    }
    if !source.serves_digests {
        words.push("no-digests".to_owned());
    }
    if source.tls.skips_verification {
        words.push("unverified".to_owned());
    }
    if !source.tls.certificates.is_empty() {
        words.push(format!("ca={}", text(&source.tls.certificates)));
    }
    words.extend(source.tls.identity.iter().map(|pem| format!("client={}", text(pem))));
    words.extend(source.headers.iter().map(|(name, value)| format!("{name}:{value}")));
    words.join(" ")
}

fn of_containerd(root: &Root, registry: &str, image: &str) -> Vec<String> {
    let pulls = containerd::pulls(root, &registry.parse().unwrap(), &Location::of(image));
    pulls.sources.iter().map(describe).collect()
}

#[test]
fn the_hosts_of_a_file_come_in_its_order_and_its_server_last() {
    let hosts = r#"
        server = "upstream.example:443"
        ca = "ca.pem"
        [host."http://127.0.0.1:30020"]
        capabilities = ["pull"]
        [host."https://b.example/v2/proxy"]
        override_path = true
        client = [["/pki/a.crt", "/pki/a.key"]]
        header = {x-team = ["a", "b"]}
        [host."a.example/cache/"]
        skip_verify = true
        rewrite = {"^other/(.*)" = "no/$1", "^library/(.*)" = "hub/$1"}"#;
    let (_folder, root) = node(&[
        ("/certs.d/docker.io/hosts.toml", hosts),
        ("/certs.d/docker.io/ca.pem", "CA"),
        ("/pki/a.crt", "CERT"),
        ("/pki/a.key", "KEY"),
    ]);
    assert_eq!(
        of_containerd(&root, HOSTS, "busybox"),
        [
            "http://127.0.0.1:30020/v2/library/busybox ns=docker.io no-tags",
            "https://b.example/v2/proxy/library/busybox ns=docker.io client=CERT+KEY x-team:a x-team:b",
            "https://a.example/cache/v2/hub/busybox ns=docker.io unverified",
            "https://upstream.example:443/v2/library/busybox ns=docker.io ca=CA",
        ]
    );
}

#[test]
fn a_registry_has_its_own_folder_or_the_default_one() {
    let (_folder, root) = node(&[
        ("/certs.d/_default/hosts.toml", "[host.'https://all.example']"),
        ("/certs.d/r.example_5000_/ca.crt", "CA"),
        ("/certs.d/r.example_5000_/me.cert", "CERT"),
        ("/certs.d/r.example_5000_/me.key", "KEY"),
    ]);
    assert_eq!(
        of_containerd(&root, HOSTS, "quay.io/a"),
        ["https://all.example/v2/a ns=quay.io", "https://quay.io/v2/a"]
    );
    assert_eq!(
        of_containerd(&root, HOSTS, "r.example:5000/a"),
        ["https://r.example:5000/v2/a ca=CA client=CERT+KEY"]
    );
    assert_eq!(
        of_containerd(&root, "config_path = '/none'", "localhost:5000/a"),
        ["https://localhost:5000/v2/a unverified", "http://localhost:5000/v2/a unverified"]
    );
}

#[test]
fn the_mirrors_in_containerds_own_config_apply_where_it_has_no_folder() {
    let registry = r#"
        mirrors."quay.io" = {endpoint = ["localhost:5000", "https://m.example"], rewrite = {"(.+)" = "quay/$1"}}
        mirrors."*".endpoint = ["https://all.example/v2/any"]
        configs."m.example".tls = {ca_file = "/ca.pem", cert_file = "", key_file = ""}"#;
    let (_folder, root) = node(&[("/ca.pem", "CA")]);
    assert_eq!(
        of_containerd(&root, registry, "quay.io/a"),
        [
            "http://localhost:5000/v2/quay/a ns=quay.io",
            "https://m.example/v2/quay/a ns=quay.io ca=CA",
            "https://quay.io/v2/a"
        ]
    );
    assert_eq!(
        of_containerd(&root, registry, "team/a"),
        [
            "https://all.example/v2/any/team/a ns=docker.io",
            "https://registry-1.docker.io/v2/team/a"
        ]
    );
}

#[test]
fn crio_goes_by_the_longest_prefix_and_the_last_file() {
    let config = r#"
        unqualified-search-registries = ["docker.io"]
        [[registry]]
        location = "quay.io"
        mirror = [{location = "replaced.example"}]
        [[registry]]
        prefix = "quay.io/kata"
        location = "moved.example/k"
        mirror = [{location = "m.example/kata", pull-from-mirror = "digest-only"}]
        [[registry]]
        prefix = "*.internal"
        insecure = true"#;
    let drop_in =
        "[[registry]]\nlocation = 'quay.io'\nblocked = true\nmirror = [{location = 'm.example'}]";
    let (_folder, root) = node(&[
        ("/etc/containers/registries.conf", config),
        ("/etc/containers/registries.conf.d/10-a.conf", drop_in),
        ("/etc/containers/certs.d/m.example/ca.crt", "CA"),
    ]);
    let sources = |image: &str| {
        let pulls = crio::pulls(&root, &toml::Table::new(), &Location::of(image)).unwrap();
        Vec::from_iter(pulls.sources.iter().map(describe))
    };
    assert_eq!(
        sources("quay.io/kata/deploy:1"),
        ["https://m.example/v2/kata/deploy no-tags ca=CA", "https://moved.example/v2/k/deploy"]
    );
    assert_eq!(sources("quay.io/katana/a"), ["https://m.example/v2/katana/a ca=CA"]);
    assert_eq!(
        sources("r.internal:5000/a"),
        ["https://r.internal:5000/v2/a unverified", "http://r.internal:5000/v2/a unverified"]
    );
    assert_eq!(sources("ghcr.io/a/b"), ["https://ghcr.io/v2/a/b"]);
}
