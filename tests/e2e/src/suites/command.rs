//! A release's files and the `shimwright` command, used as the README describes.

use std::cell::RefCell;
use std::process::Command;

use shimwright_image::ARCHITECTURE;
use shimwright_lab::Containerd::{V1_6, V1_7, V2_1};
use shimwright_lab::Driver::Cgroupfs;
use shimwright_lab::{NAMESPACE, NodeSpec, REGISTRY, Run};

use crate::Result;
use crate::harness::tests;
use crate::runtime::wrapper;
use crate::scene::Scene;
use crate::shell::{Ended, Shell};

tests![; EmptyCluster: a_release_installs_rolls_out_fails_reverts_and_removes];

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A user who has only the release's files, and keeps a transcript of some commands.
struct User<'a> {
    scene: &'a Scene<'a>,
    shell: &'a Shell<'a>,
    transcript: RefCell<String>,
}

impl User<'_> {
    /// Runs a script, and adds it and its output to the transcript.
    fn show(&self, script: &str) -> Result {
        let Ended { code, printed } = self.shell.try_run(script)?;
        *self.transcript.borrow_mut() += &format!("$ {script}\n{printed}[{code}]\n\n");
        Ok(())
    }

    /// Writes `<name>.yaml`: the catalog's crun, pointed at a program in the lab and with no
    /// digest.
    fn offer(&self, name: &str, program: &str) -> Result {
        let url = self.scene.lab.serve(name, program.as_bytes())?.url;
        self.shell
            .run(&format!(
                "shimwright init crun | sed '/digest:/d; s|url: .*|url: {url}|' > {name}.yaml"
            ))
            .map(drop)
    }
}

fn a_release_installs_rolls_out_fails_reverts_and_removes(scene: &Scene<'_>) -> Result {
    let shell = Shell::new(scene)?;
    let user = User { scene, shell: &shell, transcript: RefCell::default() };
    Command::new("cp").arg("-r").arg(scene.product.dist.join(".")).arg(shell.folder()).run()?;
    shell.run(&format!(
        "sha256sum --check SHA256SUMS; tar -xf shimwright-{VERSION}-linux-{ARCHITECTURE}.tar.gz"
    ))?;
    user.show("shimwright status")?;
    shell.wait_for("shimwright doctor", 4, "noderuntimes.shimwright.dev is missing")?;

    let specs = [("a", V1_6), ("b", V1_7), ("c", V2_1)]
        .map(|(name, containerd)| NodeSpec::new(name, containerd, Cgroupfs));
    let _nodes = scene.lab.add_nodes(specs.into())?;
    shell.run("kubectl apply -f install.yaml")?;
    shell.wait_for("shimwright doctor", 4, "pull")?;
    scene.lab.push(&scene.product.image, &format!("{REGISTRY}/shimwright:{VERSION}")).run()?;
    shell.run(&format!("kubectl delete pods --all --namespace {NAMESPACE}"))?;
    shell.wait_for("kubectl shimwright doctor", 0, "leads")?;

    user.offer("good", &wrapper(""))?;
    user.show("shimwright plan -f good.yaml")?;
    user.show("shimwright pin -f good.yaml")?;
    user.show("shimwright plan -f good.yaml")?;
    shell.run(&format!("kubectl label --overwrite namespace {NAMESPACE} pod-security.kubernetes.io/enforce=baseline; kubectl apply -f good.yaml"))?;
    shell.wait_for("shimwright status crun --watch --timeout 1s", 3, "the time is up")?;
    shell.wait_for("shimwright doctor", 4, "enforce=privileged")?;
    shell
        .run("eval $(shimwright doctor | sed -n 's/.*-> kubectl label/kubectl label/p' || true)")?;
    let live =
        shell.run("script --quiet --return --command 'shimwright status --watch' /dev/null")?;
    assert!(live.contains("\x1b[32mReady") && live.contains("\x1b[2K"), "{live:?}");
    user.show("shimwright status")?;
    user.show("shimwright plan -f good.yaml")?;

    user.offer("bad", &wrapper("case \"$*\" in *create*) echo out of luck >&2; exit 1; esac"))?;
    shell.run("shimwright pin -f bad.yaml")?;
    user.show("shimwright plan -f bad.yaml")?;
    shell.run("kubectl apply -f bad.yaml")?;
    for script in
        ["shimwright status crun --watch", "shimwright retry crun; shimwright status crun --watch"]
    {
        let Ended { code, printed } = shell.try_run(script)?;
        assert!(
            code == 4
                && printed.contains("failed its trial")
                && printed.contains("out of luck")
                && !printed.contains('\x1b'),
            "{printed}"
        );
    }
    let json: serde_json::Value =
        serde_json::from_str(&shell.try_run("shimwright status -o json")?.printed)?;
    assert!(json["runtimes"][0]["failures"]["FailedToInstall"]["a"].is_string(), "{json}");
    shell.wait_for("shimwright doctor", 4, "shimwright status crun")?;

    user.show("shimwright pause crun")?;
    shell.wait_for("kubectl apply -f good.yaml; shimwright status --watch", 3, "paused")?;
    user.show("shimwright resume crun")?;
    shell.run("file=$KUBECONFIG; KUBECONFIG=/nonexistent shimwright --kubeconfig $file status crun --watch")?;
    user.show("shimwright --context nowhere status")?;
    shell.run("kubectl label node a pool=one; sed 's/^spec:/spec:\\n  nodeSelector: {matchLabels: {pool: one}}/; s/name: crun$/name: small/' good.yaml > less.yaml")?;
    user.show("shimwright plan -f less.yaml")?;
    user.show("sed 's/{name: crun}/{name: rival}/' good.yaml | shimwright plan -f -")?;
    user.show("shimwright status typo")?;

    shell.run("kubectl delete -f good.yaml --wait=false")?;
    assert!(shell.run("shimwright status crun --watch")?.ends_with("crun: removed\n"));
    // The packaged chart must make the same objects as `install.yaml`.
    shell.run(&format!("helm template shimwright shimwright-{VERSION}.tgz --namespace {NAMESPACE} | kubectl diff -f -"))?;
    // The snapshot leaves out revisions, because their hashes change with the catalog's entry.
    let transcript = user.transcript.take();
    let lines = transcript.lines().map(|line| match line.split_once(" at ") {
        Some((progress_bar, _revision)) if progress_bar.contains("] ") => progress_bar,
        _ => line,
    });
    insta::assert_snapshot!("transcript", Vec::from_iter(lines).join("\n"));
    Ok(())
}
