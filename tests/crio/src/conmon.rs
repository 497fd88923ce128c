//! The process that CRI-O keeps beside each container, in a scope of its own.
//!
//! The test supplies the program. That program prints a line, reads the container's pid, and ends
//! when the container does.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::process::Stdio;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

pub(crate) struct Conmon(Child);

impl Conmon {
    /// Starts conmon with those of CRI-O 1.37's arguments that identify its container. `labels` are
    /// the container's.
    pub(crate) async fn start(
        program: &Path,
        runtime: &Path,
        container: &str,
        labels: &BTreeMap<String, String>,
    ) -> io::Result<Self> {
        let parts = ["container.name", "pod.name", "pod.namespace", "pod.uid"]
            .map(|part| labels.get(&format!("io.kubernetes.{part}")).map_or("", String::as_str));
        let mut child = Command::new("systemd-run")
            .args(["--quiet", "--scope", "--unit", &format!("crio-conmon-{container}")])
            .arg(program)
            .args(["-c", container, "-n", &format!("k8s_{}_0", parts.join("_")), "-r"])
            .arg(runtime)
            .args(["-u", container])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        if let Some(printed) = &mut child.stdout {
            printed.read_u8().await?;
        }
        Ok(Self(child))
    }

    /// Tells conmon the container's pid. If a `Conmon` is dropped without this call, its process
    /// ends.
    pub(crate) async fn follow(mut self, pid: u64) -> io::Result<()> {
        let mut input = self.0.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        input.write_all(format!("{pid}\n").as_bytes()).await
    }
}
