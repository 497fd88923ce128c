//! A virtual machine with a kernel of its own, under QEMU's software emulation.
//!
//! The machine runs systemd from a node's root file system, and reaches the lab's network. It has
//! neither containerd nor a kubelet, and so boots much sooner than [a node](crate::Platform::Qemu)
//! does.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use crate::cluster::Lab;
use crate::error::{At, LabError, Result};
use crate::files;
use crate::kernel::Kernel;
use crate::process::Run;

const PATIENCE: Duration = Duration::from_secs(180);
const END: &str = "exit-status=";

/// A virtual machine's disk.
pub struct Machine<'lab> {
    lab: &'lab Lab,
    dir: PathBuf,
}

/// One boot of a [`Machine`]. Dropping the boot cuts the power.
pub struct Boot {
    qemu: Child,
    lines: Receiver<String>,
    console: PathBuf,
}

impl Lab {
    /// Makes a virtual machine's disk, with `program` in `/usr/local/bin`.
    ///
    /// # Errors
    ///
    /// Fails if the disk cannot be copied or written.
    pub fn machine(&self, program: &Path) -> Result<Machine<'_>> {
        self.cache.fill_for_machines()?;
        let dir = self.dir().join("machines").join(uuid::Uuid::new_v4().to_string());
        files::make_dir(&dir)?;
        Command::new("cp")
            .arg("--sparse=always")
            .arg(self.cache.machine("disk"))
            .arg(&dir)
            .run()?;
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        let mut debugfs = Command::new("debugfs");
        debugfs
            .current_dir(program.parent().unwrap_or(program))
            .args(["-w", "-f", "-"])
            .arg(dir.join("disk"));
        debugfs.feed(format!("cd /usr/local/bin\nwrite {name} {name}\n").as_bytes())?;
        Ok(Machine { lab: self, dir })
    }

    /// What `uname -r` prints under a kernel.
    ///
    /// # Errors
    ///
    /// Fails if the kernel cannot be fetched, or lacks the file.
    pub fn release_of(&self, kernel: Kernel) -> Result<String> {
        self.cache.fill_for_machines()?;
        files::read_text(&self.cache.machine(kernel.suite()).join("release"))
    }

    /// The file name and the content of one of a kernel's modules, such as `drivers/net/dummy`.
    ///
    /// # Errors
    ///
    /// Fails if the kernel cannot be fetched, or lacks the file.
    pub fn module_of(&self, kernel: Kernel, module: &str) -> Result<(String, Vec<u8>)> {
        self.cache.fill_for_machines()?;
        let path = format!("{module}.{}", if let Kernel::Trixie = kernel { "ko.xz" } else { "ko" });
        let content =
            files::read(&self.cache.machine(kernel.suite()).join("modules/kernel").join(&path))?;
        Ok((path.rsplit('/').next().unwrap_or_default().to_owned(), content))
    }
}

impl Machine<'_> {
    /// Boots the machine, and returns once every unit of the boot has started or failed.
    ///
    /// # Errors
    ///
    /// Fails if the machine goes down, or its shell does not answer in time.
    pub fn boot(&self, kernel: Kernel) -> Result<Boot> {
        let mut command = self.lab.sandbox.on_network("qemu-system-x86_64");
        command
            .current_dir(&self.dir)
            .arg("-kernel")
            .arg(self.lab.cache.machine(kernel.suite()).join("vmlinuz"));
        command.arg("-initrd").arg(self.lab.cache.machine(kernel.suite()).join("initrd"));
        command.args([
            "-nodefaults",
            "-display",
            "none",
            "-no-reboot",
            "-m",
            "512",
            "-cpu",
            "qemu64,+rdrand",
        ]);
        command.args(["-append", "console=ttyS0 panic=-1 mitigations=off no_timer_check"]);
        command.args(["-drive", "file=disk,format=raw,if=virtio,cache=unsafe"]);
        command.args(["-netdev", "user,id=lab", "-device", "virtio-net-pci,netdev=lab,romfile="]);
        command.args(["-serial", "file:console", "-serial", "stdio"]);
        let mut qemu = command.stdin(Stdio::piped()).stdout(Stdio::piped()).start()?;
        let (sender, lines) = mpsc::channel();
        if let Some(output) = qemu.stdout.take() {
            std::thread::spawn(move || {
                let mut printed = BufReader::new(output).lines().map_while(Result::ok);
                printed.try_for_each(|line| sender.send(line))
            });
        }
        let boot = Boot { qemu, lines, console: self.dir.join("console") };
        while !boot.line("a shell")?.ends_with("ready") {}
        // The shell can be ready before a unit without default dependencies has run, because no
        // target waits for such a unit.
        boot.sh("systemctl is-system-running --wait || true")?;
        Ok(boot)
    }
}

impl Boot {
    /// Runs a script on the machine, and returns all that it printed.
    ///
    /// # Errors
    ///
    /// Fails if the script fails, the machine goes down, or no answer comes in time.
    pub fn sh(&self, script: &str) -> Result<String> {
        let quoted = script.replace('\'', r"'\''");
        let line = format!("bash -ec '{quoted}' </dev/null 2>&1; echo {END}$?\n");
        if let Some(mut input) = self.qemu.stdin.as_ref() {
            input.write_all(line.as_bytes()).at("write to", "QEMU")?;
        }
        let mut printed = String::new();
        loop {
            let line = self.line(script)?;
            match line.split_once(END) {
                None => printed += &(line + "\n"),
                Some((last, "0")) => return Ok(printed + last),
                Some((last, _)) => {
                    return Err(LabError::OnMachine {
                        script: script.to_owned(),
                        printed: printed + last,
                    });
                }
            }
        }
    }

    fn line(&self, awaited: &str) -> Result<String> {
        self.lines.recv_timeout(PATIENCE).map_err(|cause| {
            let console = String::from_utf8_lossy(&files::read(&self.console).unwrap_or_default())
                .into_owned();
            let lines = Vec::from_iter(console.lines());
            let last = lines[lines.len().saturating_sub(30)..].join("\n");
            match cause {
                RecvTimeoutError::Disconnected => LabError::MachineDown(last),
                RecvTimeoutError::Timeout => LabError::Timeout {
                    what: format!("{awaited:?} on the virtual machine"),
                    seconds: PATIENCE.as_secs(),
                    last,
                },
            }
        })
    }
}

impl Drop for Boot {
    fn drop(&mut self) {
        let _ = self.qemu.kill().and_then(|()| self.qemu.wait());
    }
}
