//! CRI-O's HTTP API, which shares the socket with CRI.

use std::io;
use std::path::Path;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::Error;
use crate::client::QUERY_TIMEOUT;

const MAX_ANSWER_BYTES: u64 = 4 << 20;

/// The whole config that the running CRI-O has loaded, as TOML.
pub async fn crio_config(socket: &Path) -> Result<String, Error> {
    let answer = tokio::time::timeout(QUERY_TIMEOUT, get_config(socket)).await;
    answer.map_err(|_| Error::TimedOut("GET /config", QUERY_TIMEOUT))?.map_err(Error::CrioConfig)
}

async fn get_config(socket: &Path) -> io::Result<String> {
    let mut stream = UnixStream::connect(socket).await?;
    // In HTTP/1.0 the body is all that follows the head.
    stream.write_all(b"GET /config HTTP/1.0\r\n\r\n").await?;
    let mut answer = String::new();
    stream.take(MAX_ANSWER_BYTES).read_to_string(&mut answer).await?;
    match answer.split_once("\r\n\r\n") {
        Some((head, body)) if head.split(' ').nth(1) == Some("200") => Ok(body.to_owned()),
        _ => Err(io::Error::other(answer.lines().next().unwrap_or("no answer").to_owned())),
    }
}
