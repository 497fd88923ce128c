//! Times a large download and its unpacking on a scratch root, against `curl`, `sha256sum` and
//! `tar`.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::json;
use shimwright_lab::{Lab, Lifetime, Run};

use crate::error::Result;
use crate::figures::{against, median, memory, report};
use crate::product::Product;

const BYTES: usize = 1 << 30;
const ROUNDS: usize = 3;

pub(crate) fn run(product: &Product) -> Result {
    let lab = Lab::up("bench", Lifetime::Attached)?;
    lab.join()?;
    for entries in [2_000, 20_000] {
        let scratch = tempfile::tempdir_in(lab.dir())?;
        let served =
            lab.serve("large.tar.zst", &archive(&scratch.path().join("source"), entries)?)?;
        let manifest = json!({
            "apiVersion": "shimwright.dev/v1alpha1", "kind": "NodeRuntime", "metadata": {"name": "large"},
            "spec": {"artifacts": [{"url": served.url, "digest": served.digest}]},
        });
        fs::write(scratch.path().join("large.json"), manifest.to_string())?;
        let mut ours = Vec::new();
        let mut baselines = Vec::new();
        let mut flushed = Vec::new();
        let mut peak = 0.0;
        for _ in 0..ROUNDS {
            let fresh = |program: &Path| {
                Command::new("sh")
                    .args(["-ec", "rm -rf root; mkdir root; sync"])
                    .current_dir(&scratch)
                    .run()?;
                let mut command = Command::new(program);
                command.current_dir(&scratch).env("NO_PROXY", "*").env("no_proxy", "*");
                Ok::<_, shimwright_lab::LabError>((command, Instant::now()))
            };
            let (mut shell, started) = fresh("sh".as_ref())?;
            shell
                .args([
                    "-ec",
                    r#"cd root; curl -sfo a "$0"; sha256sum a; tar --zstd -xf a"#,
                    &served.url,
                ])
                .run()?;
            baselines.push(started.elapsed());
            Command::new("sync").run()?;
            flushed.push(started.elapsed());

            let (mut installer, started) = fresh(&product.programs.join("shimwright-installer"))?;
            peak = peak_of(installer.args(["--host-root=root", "apply", "-f", "large.json"]))?
                .max(peak);
            ours.push(started.elapsed());
        }
        let ours = median(ours);
        report(
            &format!("1 GiB in {entries} files, against the three tools"),
            against(ours, median(baselines)),
        );
        report("  against those and sync", against(ours, median(flushed)));
        report("  peak memory", format_args!("{peak:.1} MiB"));
    }
    Ok(())
}

/// Makes a zstd archive of `entries` files. Half of each file is random, so the archive has about 1
/// GiB and unpacks to twice that.
fn archive(folder: &Path, entries: usize) -> Result<Vec<u8>> {
    let mut random = fs::File::open("/dev/urandom")?;
    let mut content = vec![0; 2 * BYTES / entries];
    for number in 0..entries {
        let inner = folder.join((number / 100).to_string());
        let half = content.len() / 2;
        random.read_exact(&mut content[..half])?;
        fs::create_dir_all(&inner)?;
        fs::write(inner.join(number.to_string()), &content)?;
    }
    let archive =
        Command::new("tar").args(["--zstd", "-c", "-C"]).arg(folder).arg(".").output()?.stdout;
    fs::remove_dir_all(folder)?;
    Ok(archive)
}

/// Runs a command, and returns its peak memory in MiB, as last sampled before it ended.
fn peak_of(command: &mut Command) -> Result<f64> {
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).start()?;
    let mut peak = 0.0;
    loop {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id()))?;
        peak = memory(&status, "VmHWM").unwrap_or(peak);
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(peak),
            Some(status) => return Err(format!("the installer ended with {status}").into()),
            None => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}
