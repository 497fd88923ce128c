//! The process that CRI-O keeps beside each container, in a scope of its own.
//!
//! The program is the test's. It prints a line, reads the container's pid, and ends with that.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::process::Stdio;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

pub(crate) struct Conmon(Child);

impl Conmon {
    /// Its arguments are those of CRI-O 1.37's that tell whose it is. `labels` are the container's.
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

    /// If it is dropped instead, the process ends.
    pub(crate) async fn follow(mut self, pid: u64) -> io::Result<()> {
        let mut input = self.0.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        input.write_all(format!("{pid}\n").as_bytes()).await
    }
}
