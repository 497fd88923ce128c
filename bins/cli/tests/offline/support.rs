//! Runs the command, in a folder and against a web server that a test makes.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

pub(crate) const MANIFEST: &str = "# Mine.
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: a}
spec:
  artifacts:
    - url: URL # the tool
";
pub(crate) const OF_ABC: &str =
    "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

pub(crate) fn manifest(name: &str, url: &str) -> String {
    MANIFEST.replace("name: a", &format!("name: {name}")).replace("URL", url)
}

/// A digest that nothing has.
pub(crate) fn stale() -> String {
    format!("sha256:{:064}", 0)
}

/// How a run of the command ended.
pub(crate) struct Outcome {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Outcome {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}: {}", self.stderr))
    }
}

pub(crate) fn run(program: &str, args: &[&str], input: &str) -> Outcome {
    finish(Command::new(program).args(args), input)
}

pub(crate) fn shimwright(args: &[&str], input: &str) -> Outcome {
    run(env!("CARGO_BIN_EXE_shimwright"), args, input)
}

fn finish(command: &mut Command, input: &str) -> Outcome {
    command.env_clear().env("KUBECONFIG", "/nonexistent").env("DOCKER_CONFIG", "/nonexistent");
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdin.take().unwrap().write_all(input.as_bytes()));
    let Output { status, stdout, stderr } = child.wait_with_output().unwrap();
    Outcome {
        code: status.code().unwrap(),
        stdout: String::from_utf8(stdout).unwrap(),
        stderr: String::from_utf8(stderr).unwrap(),
    }
}

/// A working directory with some files.
pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn with(files: &[(&str, impl AsRef<[u8]>)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        Self(folder)
    }

    /// Runs the command with the words of `args`.
    pub(crate) fn run(&self, args: &str) -> Outcome {
        self.feed(args, "")
    }

    pub(crate) fn feed(&self, args: &str, input: &str) -> Outcome {
        let mut command = Command::new(env!("CARGO_BIN_EXE_shimwright"));
        finish(command.args(args.split(' ')).current_dir(self.0.path()), input)
    }

    pub(crate) fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    pub(crate) fn text(&self, name: &str) -> String {
        String::from_utf8(self.bytes(name)).unwrap()
    }
}

/// Starts a server that has these bodies at these paths, and nothing else. Gives its URL.
pub(crate) fn serve(bodies: &[(&str, &str)]) -> String {
    let owned = bodies.iter().map(|(path, body)| ((*path).to_owned(), (*body).to_owned()));
    let bodies: BTreeMap<String, String> = owned.collect();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
            let (status, body) = bodies.get(path).map_or((404, ""), |body| (200, body.as_str()));
            let length = body.len();
            drop(write!(
                stream,
                "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
            ));
        }
    });
    url
}
