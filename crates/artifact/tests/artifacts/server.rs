//! A web server that can misbehave.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, LazyLock, Mutex};

#[derive(Clone, Debug)]
pub(crate) struct Request {
    /// The request line, each header, and last the body as if it were a header.
    lines: Vec<String>,
}

impl Request {
    pub(crate) fn method(&self) -> &str {
        self.lines[0].split(' ').next().unwrap()
    }

    pub(crate) fn target(&self) -> &str {
        self.lines[0].split(' ').nth(1).unwrap()
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.lines.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// A response with the part of `body` that this request asks for.
    pub(crate) fn part_of(&self, body: &[u8]) -> Vec<u8> {
        let start = self.header("range").map(|range| {
            range.trim_matches(|character: char| !character.is_ascii_digit()).parse().unwrap()
        });
        match start {
            None => answer(200, "", body),
            Some(start) if start >= body.len() => answer(416, "", b""),
            Some(start) => answer(
                206,
                &format!("content-range: bytes {start}-{}/{}\r\n", body.len() - 1, body.len()),
                &body[start..],
            ),
        }
    }
}

pub(crate) fn answer(status: u16, headers: &str, body: &[u8]) -> Vec<u8> {
    let head = format!(
        "HTTP/1.1 {status} -\r\nconnection: close\r\n{headers}content-length: {}\r\n\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}

pub(crate) struct Server {
    pub(crate) host: String,
    seen: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub(crate) fn start(mut respond: impl FnMut(&Request) -> Vec<u8> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server =
            Self { host: listener.local_addr().unwrap().to_string(), seen: Arc::default() };
        let seen = Arc::clone(&server.seen);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut reader = BufReader::new(&stream);
                let lines = reader.by_ref().lines().map_while(Result::ok);
                let mut request =
                    Request { lines: lines.take_while(|line| !line.is_empty()).collect() };
                let length =
                    request.header("content-length").map_or(0, |text| text.parse().unwrap());
                request.lines.push(format!(
                    "body: {}",
                    std::io::read_to_string(reader.take(length)).unwrap()
                ));
                seen.lock().unwrap().push(request.clone());
                drop(stream.write_all(&respond(&request)));
            }
        });
        server
    }

    /// The requests since the last call.
    pub(crate) fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.seen.lock().unwrap())
    }
}

/// A proxy that lets nothing through, so that no request can leave a test.
pub(crate) static DEAD_END: LazyLock<Server> =
    LazyLock::new(|| Server::start(|_| answer(502, "", b"")));
