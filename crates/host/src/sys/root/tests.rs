//! A root in a scratch folder.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use camino::Utf8Path;

use super::{Relinked, Root, draft};

fn scratch() -> (tempfile::TempDir, Root) {
    let directory = tempfile::tempdir().unwrap();
    let root = Root::open(directory.path()).unwrap();
    root.create_directory("/etc/real".into()).unwrap();
    (directory, root)
}

#[test]
fn links_never_leave_the_root() {
    let (_directory, root) = scratch();
    root.set_link("/etc/absolute".into(), "/etc/real".into()).unwrap();
    root.set_link("/etc/climbing".into(), "../../../etc/absolute".into()).unwrap();
    root.set_link("/etc/loop".into(), "loop".into()).unwrap();
    assert_eq!(root.real("/etc/climbing/new".into()).unwrap(), "/etc/real/new");
    assert!(root.real("/etc/loop".into()).is_err());
}

#[test]
fn a_link_that_is_still_to_come_hides_the_files_that_its_target_lacks() {
    let (_directory, root) = scratch();
    for folder in ["/var/opt/bin/kept", "/var/opt/bin/lost", "/etc/real/1/kept"] {
        root.create_directory(folder.into()).unwrap();
    }
    root.set_link("/opt".into(), "var/opt".into()).unwrap();
    let links = root.by_real_folders(Relinked::from([
        ("/opt/bin".into(), Some("/etc/real/current".into())),
        ("/etc/real/current".into(), Some("1".into())),
    ]));
    assert!(root.exists_as_if("/opt/bin/kept".into(), &links));
    assert!(root.exists("/opt/bin/lost") && !root.exists_as_if("/opt/bin/lost".into(), &links));
}

#[test]
fn a_file_is_replaced_only_if_it_differs() {
    let (_directory, root) = scratch();
    let path = Utf8Path::new("/etc/program");
    let ensure = |content: &[u8], mode| {
        let before = root.metadata(path).map(|file| file.ino());
        root.ensure_file(path, io::Cursor::new(content), mode).unwrap();
        assert!(fs::read(root.local(path).unwrap()).unwrap() == content);
        root.metadata(path).map(|file| file.ino()) != before
    };
    let long = vec![1; 100_000];
    assert!(ensure(&long, 0o755) && !ensure(&long, 0o755) && ensure(&long, 0o700));
    for other in [&long[1..], &[&long[1..], &[2]].concat(), &[]] {
        assert!(ensure(other, 0o700) && ensure(&long, 0o700));
    }
}

#[test]
fn an_edit_keeps_the_link_and_the_mode_and_our_own_files_are_roots_alone() {
    let (directory, root) = scratch();
    let real = directory.path().join("etc/real/config");
    root.write("/etc/real/config".into(), "old").unwrap();
    assert_eq!(fs::metadata(&real).unwrap().mode() & 0o777, 0o600);
    fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
    root.set_link("/etc/config".into(), "/etc/real/config".into()).unwrap();

    let draft = draft("/etc/real/config".into());
    root.write_by_way_of(&draft, "/etc/config".into(), &b"new"[..], None).unwrap();
    assert_eq!(fs::read_to_string(&real).unwrap(), "new");
    assert_eq!(fs::metadata(&real).unwrap().mode() & 0o777, 0o640);
    assert_eq!(root.names("/etc/real".into()).unwrap(), ["config"]);
}
