//! The scripts of the catalog's entry for Firecracker, with stand-ins for the node's programs.

use std::process::Command;

use serde_json::Value;

/// Runs `commands` in an empty folder, with the entry's text at `pointer` in `$SCRIPT`, and gives
/// what they print. In them, `program PATH TEXT` writes a script.
fn run(pointer: &str, commands: &str) -> String {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/catalog/kata-firecracker.yaml");
    let entry: Value = serde_saphyr::from_str(&std::fs::read_to_string(file).unwrap()).unwrap();
    let script = entry.pointer(pointer).unwrap().as_str().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let program =
        r#"program() { mkdir -p "${1%/*}"; printf '#!/bin/sh\n%s\n' "$2" > "$1"; chmod +x "$1"; }"#;
    let output = Command::new("timeout")
        .args(["60", "sh", "-ec", &format!("{program}\n{commands}")])
        .env("SCRIPT", script.replace("/var/lib/kata-firecracker", "pool"))
        .current_dir(folder.path())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

const POOL_TOOL: &str = "/spec/files/3/content";

#[test]
fn two_copies_of_the_pool_tool_pass_a_call_on_to_the_nodes_own_program() {
    let commands = r#"
        program one/dmsetup "$SCRIPT"
        program two/dmsetup "$SCRIPT"
        program own/dmsetup 'echo "own $*"'
        PATH=$PWD/one:$PWD/two:$PWD/own:$PATH
        dmsetup ls --tree
    "#;
    assert_eq!(run(POOL_TOOL, commands), "own ls --tree\n");
}

#[test]
fn the_pool_tool_hides_a_failure_only_from_containerd_and_only_for_its_own_pool() {
    let commands = r#"
        program tool/dmsetup "$SCRIPT"
        program own/dmsetup 'exit 3'
        PATH=$PWD/tool:$PWD/own:$PATH
        for caller in containerd admin; do
            sh -c 'dmsetup version; echo "$0 $?"' "$caller"
        done
        for device in /dev/mapper/kata-firecracker kata-firecracker-snap-1 /dev/mapper/kata-firecracker-2; do
            dmsetup info --columns --noheadings -o name,blkdevname,attr --separator ' ' "$device" || echo "$?"
        done
    "#;
    let open = "kata-firecracker none L--w 0 0 1 1 0";
    assert_eq!(run(POOL_TOOL, commands), format!("containerd 0\nadmin 3\n{open}\n{open}\n3\n"));
}

#[test]
fn a_removal_has_containerd_forget_nothing_that_is_in_another_pool() {
    let commands = r#"
        mkdir -p pool/snapshotter
        touch pool/snapshotter/metadata.db
        program bin/dmsetup :
        program bin/losetup :
        program bin/k3s '
            label=containerd.io/gc.ref.snapshot.devmapper
            case "$*" in
                *"namespaces list"*) echo k8s.io ;;
                *"containers list"*) echo ours theirs ;;
                *"containers info"*) printf "  \"SnapshotKey\": \"of-$6\",\n  \"Snapshotter\": \"devmapper\",\n" ;;
                *"content list"*) printf "DIGEST\tLABELS\nsha256:1\t1B\ta=b,$label=of-ours,c=d\nsha256:2\t1B\t$label=of-theirs\n" ;;
                *"devmapper info"*) [ "$8" = of-theirs ] ;;
                *"containers delete"*) echo "delete $7" ;;
                *"content label"*) echo "unlabel $6" ;;
            esac'
        PATH=$PWD/bin:$PATH sh -ec "$SCRIPT" 2>/dev/null
    "#;
    let printed = run("/spec/hooks/postUninstall/command/2", commands);
    assert_eq!(printed, "delete ours\nunlabel sha256:1\n");
}

/// What the pool's service reserves on a disk of 100 GiB with `free` GiB free, after `before`.
fn reserved(free: u32, before: &str) -> String {
    let commands = format!(
        r#"
        {before}
        program bin/dmsetup '[ "$1" = create ]'
        program bin/losetup :
        program bin/blockdev :
        program bin/fallocate 'echo "$3 $2"'
        program bin/stat '
            case "$*" in
                *%S*) echo 1073741824 ;;
                *%b*) echo 100 ;;
                *%a*) echo {free} ;;
                *) PATH=${{PATH#*:}} stat "$@" ;;
            esac'
        export DATA_SIZE=30G METADATA_SIZE=2G
        PATH=$PWD/bin:$PATH sh -ec "$SCRIPT" || echo refused
        "#
    );
    run("/spec/services/0/command/2", &commands)
}

#[test]
fn a_new_pool_reserves_its_space_and_no_more_than_the_disk_can_spare() {
    assert_eq!(reserved(90, ""), "metadata 2048M\ndata 30720M\n");
    assert_eq!(reserved(44, ""), "metadata 2048M\ndata 10240M\n");
    assert_eq!(reserved(22, ""), "refused\n");
}

#[test]
fn a_boot_neither_takes_another_share_of_the_disk_nor_fails_on_a_full_one() {
    let pool = "mkdir pool; truncate --size=10G pool/data; truncate --size=2G pool/metadata";
    assert_eq!(reserved(32, pool), "");
    assert_eq!(reserved(0, pool), "");
    assert_eq!(reserved(42, pool), "data 15360M\n");
}
