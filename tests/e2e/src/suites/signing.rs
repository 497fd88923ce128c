//! A release that is signed with a key, and verified as the manual says.

use std::os::unix::fs::symlink;
use std::process::Command;

use shimwright_image::{ARCHITECTURE, Image};
use shimwright_lab::{Lab, REGISTRY, Run};

use crate::Result;
use crate::harness::tests;
use crate::manual::Page;
use crate::scene::Scene;
use crate::shell::Shell;

tests![; Slow: a_signed_release_is_verified_and_a_changed_one_is_refused];

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn a_signed_release_is_verified_and_a_changed_one_is_refused(scene: &Scene<'_>) -> Result {
    let shell = Shell::new(scene)?;
    Command::new("cp").arg("-r").arg(scene.product.dist.join(".")).arg(shell.folder()).run()?;
    symlink(Lab::cosign_program(), shell.folder().join("cosign"))?;
    symlink(std::env::current_exe()?, shell.folder().join("xtask"))?;
    let image = format!("{REGISTRY}/{}:{VERSION}", scene.name("signed"));
    let with_variables =
        |script: &str| format!("export HOME=$PWD COSIGN_PASSWORD= IMAGE={image}\n{script}");
    // The lab has no route out, so signing would fail if it called a public service.
    let publish = with_variables("xtask publish . --image $IMAGE --key cosign.key --plain-http");
    shell.run(&with_variables("cosign generate-key-pair"))?;
    shell.run(&publish)?;

    let page = Page::read(scene.product.source.join("docs/guides/verifying.md"))?;
    let block = page.blocks("sh").into_iter().find(|block| block.text.contains("--key"));
    let verify = with_variables(&block.ok_or("the page has no commands for a key")?.text);
    let archive = format!("shimwright-{VERSION}-linux-{ARCHITECTURE}.tar.gz");
    let printed = shell.run(&verify)?;
    assert!(printed.contains(&format!("{archive}: OK")), "{printed}");
    let assert_refused = |script: &str, words: &str| -> Result {
        let ended = shell.try_run(script)?;
        assert!(ended.code != 0 && ended.printed.contains(words), "{}", ended.printed);
        Ok(())
    };

    // The tag is moved to an image that nobody has signed.
    let other = shell.folder().join("other.tar");
    Image::default().file("other", 0o644, Vec::new()).write(&other, "other", VERSION)?;
    scene.lab.push(&other, &image).run()?;
    assert_refused(&verify, "no signatures found")?;

    shell.run(&format!("echo changed >> {archive}"))?;
    assert_refused(&verify, &format!("{archive}: FAILED"))?;
    assert_refused(&publish, "did NOT match")?;
    shell.run(&format!("sha256sum {archive} > SHA256SUMS"))?;
    assert_refused(&verify, "invalid signature")
}
