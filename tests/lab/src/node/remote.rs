//! Commands on a node under QEMU, over the lab's network. `serve-command.sh` is the other end.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::ExitCode;
use std::time::Duration;

use crate::error::{At, Result};

pub(super) const PORT: u16 = 7000;
/// The read timeout. A machine that has crashed closes no connection, and no command of a test is
/// silent for this long.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);

#[derive(Debug, PartialEq)]
struct Answer<'a> {
    stdout: &'a [u8],
    stderr: &'a [u8],
    status: u8,
}

/// Runs `line` on the node with this process's input, prints the command's output, and returns its
/// exit code.
pub(crate) fn relay(address: &str, line: &[OsString]) -> Result<ExitCode> {
    exchange(address, line).map(ExitCode::from).at("run a command on", address)
}

fn exchange(address: &str, line: &[OsString]) -> io::Result<u8> {
    let mut request = format!("{}\n", line.len()).into_bytes();
    for word in line {
        request.extend(word.as_encoded_bytes());
        request.push(0);
    }
    if !io::stdin().is_terminal() {
        io::stdin().read_to_end(&mut request)?;
    }
    let node = TcpStream::connect((address, PORT))?;
    let mut received = Vec::new();
    node.set_read_timeout(Some(LONGEST_SILENCE))?;
    std::thread::scope(|scope| {
        // A command may print before it has read all its input, so a second thread writes. If the
        // write fails, so does the read.
        scope.spawn(|| (&node).write_all(&request).and_then(|()| node.shutdown(Shutdown::Write)));
        (&node).read_to_end(&mut received)
    })?;
    let answer = parse(&received).ok_or(io::ErrorKind::UnexpectedEof)?;
    io::stdout().write_all(answer.stdout)?;
    io::stdout().flush()?;
    io::stderr().write_all(answer.stderr)?;
    Ok(answer.status)
}

/// Parses the node's answer, which has the command's standard output, its standard error, a line
/// break, its exit status and the length of its standard error.
fn parse(received: &[u8]) -> Option<Answer<'_>> {
    let (printed, last_line) = received.split_at(received.iter().rposition(|byte| *byte == b'\n')?);
    let (status, length) = str::from_utf8(last_line).ok()?.trim().split_once(" errors=")?;
    let (stdout, stderr) = printed.split_at(printed.len().checked_sub(length.parse().ok()?)?);
    Some(Answer { stdout, stderr, status: status.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_keeps_output_errors_and_status_apart() {
        let expected = Answer { stdout: b"one\ntwo\n", stderr: b"no\nluck", status: 3 };
        assert_eq!(parse(b"one\ntwo\nno\nluck\n3 errors=7"), Some(expected));
    }

    #[test]
    fn an_answer_that_was_cut_off_is_none() {
        for received in ["", "one\n", "one\n0 0", "one\n0 errors=9"] {
            assert_eq!(parse(received.as_bytes()), None);
        }
    }
}
