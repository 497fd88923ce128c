//! `cargo xtask demo`: installs a runtime on a throwaway cluster, runs a pod under it, and removes
//! it.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use shimwright_lab::{Lab, Lifetime, NAMESPACE, NodeSpec, Run, progress};

use crate::cargo::{Arch, Profile};
use crate::error::Result;
use crate::{image, workspace};

pub(crate) fn run() -> Result {
    shimwright_lab::require_root()?;
    let image = image::build(Profile::Lab, &[Arch::HERE])?;
    let lab = Lab::up("demo", Lifetime::Attached)?;
    let show = |args: &[&str]| {
        println!("$ kubectl {}", args.join(" "));
        lab.kubectl(args).show()
    };
    progress("Booting three nodes");
    lab.add_nodes(NodeSpec::standard())?;
    let columns = "NAME:.metadata.name,RUNTIME:.status.nodeInfo.containerRuntimeVersion";
    show(&["get", "nodes", "--output", &format!("custom-columns={columns}")])?;

    progress("Installing the chart");
    lab.install_chart(&workspace::chart(), &image)?;

    progress("Applying a NodeRuntime for crun");
    let runtime = lab.crun_runtime()?;
    print!("{}", serde_saphyr::to_string(&runtime)?);
    lab.apply(&runtime)?;
    watch_until_ready(&lab)?;
    show(&["get", "nodes", "--label-columns", "class.shimwright.dev/crun"])?;
    show(&["get", "runtimeclasses"])?;

    progress("Running a WebAssembly pod under the class crun");
    print!("{}", lab.run_wasm_pod("crun")?);

    progress("Removing the runtime, the chart and the cluster");
    show(&["delete", "noderuntime", "crun", "--timeout=3m"])?;
    show(&["get", "runtimeclasses"])?;
    Ok(lab.helm(&["uninstall", "shimwright", "--namespace", NAMESPACE]).show()?)
}

fn watch_until_ready(lab: &Lab) -> Result {
    println!("$ kubectl get noderuntimes --watch");
    let watch = ["get", "noderuntimes", "--watch", "--request-timeout=3m"];
    let mut watcher = lab.kubectl(&watch).stdout(Stdio::piped()).start()?;
    if let Some(output) = watcher.stdout.take() {
        for row in BufReader::new(output).lines().map_while(std::io::Result::ok) {
            println!("{row}");
            if row.split_whitespace().nth(1) == Some("True") {
                break;
            }
        }
    }
    // If the watch timed out, kubectl has already ended, and the wait below reports the failure.
    let _ = watcher.kill().and_then(|()| watcher.wait());
    Ok(lab.kubectl(&["wait", "--for=condition=Ready", "noderuntime/crun", "--timeout=1s"]).run()?)
}
