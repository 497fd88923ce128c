//! Times a large download and its unpacking on a scratch root, against `curl`, `sha256sum` and
//! `tar`.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::json;
use shimwright_lab::{Lab, Lifetime, Run, progress};

use crate::archive::Archive;
use crate::error::Result;
use crate::figures::{against, median, memory, report};
use crate::one_node::runtime;
use crate::options::Options;
use crate::product::Product;

const FLOOR: &str = r#"cd root; curl -sSfo a "$0"; sha256sum a; tar --zstd -xf a"#;
/// How often the installer's peak memory is read.
const SAMPLE_PERIOD: Duration = Duration::from_millis(20);

pub(crate) fn run(product: &Product, options: &Options) -> Result {
    let lab = Lab::up("bench", Lifetime::Attached)?;
    let large = Archive { files: options.gibibytes * 128, random_bytes: 8 << 20 };
    let many = Archive { files: options.files, random_bytes: 4 << 10 };
    for (archive, rounds) in [(large, 1), (many, 3)] {
        if archive.files > 0 {
            measure(&lab, product, archive, options.rounds.unwrap_or(rounds))?;
        }
    }
    Ok(())
}

fn measure(lab: &Lab, product: &Product, archive: Archive, rounds: u32) -> Result {
    // The server has the archive, and a run has a copy of it and the files.
    require_disk(lab.dir(), 2 * archive.packed_bytes() + archive.unpacked_bytes())?;
    progress(format_args!("Making an archive of {} files", archive.files));
    let (path, url) = lab.place_on_web_server("large.tar.zst");
    let digest = archive.write(&path)?;
    let scratch = tempfile::tempdir_in(lab.dir())?;
    let manifest = runtime("large", json!({"artifacts": [{"url": url, "digest": digest}]}));
    fs::write(scratch.path().join("large.json"), manifest.to_string())?;
    // Each run starts with an empty root, nothing left to flush, and the server's file in the page
    // cache.
    let prepare = || {
        let script = r#"rm -rf root; mkdir root; sync; cat "$0" > /dev/null"#;
        Command::new("sh").args(["-ec", script]).arg(&path).current_dir(&scratch).run()
    };

    let mut floors = Vec::new();
    let mut flushed_floors = Vec::new();
    let mut installs = Vec::new();
    let mut peak = 0.0;
    for _ in 0..rounds {
        prepare()?;
        let started = Instant::now();
        lab.client("sh".as_ref(), &["-ec", FLOOR, url.as_str()]).current_dir(&scratch).run()?;
        floors.push(started.elapsed());
        Command::new("sync").run()?;
        flushed_floors.push(started.elapsed());

        prepare()?;
        let mut installer = lab.client(
            &product.programs.join("shimwright-installer"),
            &["--host-root=root", "apply", "-f", "large.json"],
        );
        installer.current_dir(&scratch);
        let started = Instant::now();
        peak = peak_of(&mut installer, &scratch.path().join("installer.log"))?.max(peak);
        installs.push(started.elapsed());
    }
    let install = median(installs);
    let size = gibibytes(path.metadata()?.len());
    report(
        &format!("{size:.1} GiB in {} files, against the tools", archive.files),
        against(install, median(floors)),
    );
    report("  against those and sync", against(install, median(flushed_floors)));
    report("  peak memory", format_args!("{peak:.1} MiB"));
    Ok(fs::remove_file(path)?)
}

fn gibibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 30)
}

/// Fails unless `folder` is on a disk, and not in memory, with this many bytes free.
fn require_disk(folder: &Path, bytes: usize) -> Result {
    let table = Command::new("df").args(["--output=fstype,avail", "-B1"]).arg(folder).read()?;
    let row = table.lines().last().and_then(|row| row.split_once(' '));
    let (kind, free) = row.ok_or("df has printed no file system")?;
    let free: u64 = free.trim().parse()?;
    if kind != "tmpfs" && free >= bytes as u64 {
        return Ok(());
    }
    Err(format!(
        "the artifact needs {:.1} GiB on a disk, and {} has {:.1} GiB free on {kind}. \
         Set SHIMWRIGHT_LAB_DIR, or lower --gibibytes",
        gibibytes(bytes as u64),
        folder.display(),
        gibibytes(free),
    )
    .into())
}

/// Runs a command, and returns its peak memory in MiB, as last sampled before it ended.
fn peak_of(command: &mut Command, log: &Path) -> Result<f64> {
    let mut child = command.stdout(Stdio::null()).stderr(File::create(log)?).start()?;
    let mut peak = 0.0;
    loop {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id()))?;
        peak = memory(&status, "VmHWM").unwrap_or(peak);
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(peak),
            Some(status) => {
                let printed = fs::read_to_string(log)?;
                return Err(format!("the installer ended with {status}: {printed}").into());
            }
            None => std::thread::sleep(SAMPLE_PERIOD),
        }
    }
}
