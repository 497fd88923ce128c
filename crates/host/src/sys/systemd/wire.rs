//! D-Bus framing on systemd's private socket.
//!
//! There, systemd signs its messages with a well-known name. The D-Bus crates insist on a unique
//! one, so only their encoding is used.

use std::io;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use zvariant::serialized::{Context, Data};
use zvariant::{BE, LE, NATIVE_ENDIAN, ObjectPath, OwnedValue, Type, Value};

const FIXED_HEADER: usize = 16;
const MAX_MESSAGE: usize = 16 << 20;
/// A message's first byte. Calls go in the node's own byte order, as those of `systemctl` do.
const BYTE_ORDER: u8 = if cfg!(target_endian = "little") { b'l' } else { b'B' };

// The types of messages.
const METHOD_CALL: u8 = 1;
const ERROR: u8 = 3;

// The codes of header fields.
const PATH: u8 = 1;
const INTERFACE: u8 = 2;
const MEMBER: u8 = 3;
const REPLY_SERIAL: u8 = 5;
const SIGNATURE: u8 = 8;

pub(super) struct Connection {
    stream: BufReader<UnixStream>,
    serial: u32,
}

pub(super) struct Message {
    kind: u8,
    fields: Vec<(u8, OwnedValue)>,
    body: Data<'static, 'static>,
}

fn encode(value: &(impl Serialize + Type)) -> io::Result<Vec<u8>> {
    Ok(zvariant::to_bytes(Context::new_dbus(NATIVE_ENDIAN, 0), value)
        .map_err(io::Error::other)?
        .to_vec())
}

fn pad(bytes: &mut Vec<u8>) {
    bytes.resize(bytes.len().next_multiple_of(8), 0);
}

impl Connection {
    pub(super) async fn open(socket: &Path) -> io::Result<Self> {
        let mut stream = BufReader::new(UnixStream::connect(socket).await?);
        // "30" is uid 0. The answer also shows that BEGIN was read, which must come before the
        // first call is sent, or systemd may sit on that call.
        stream.write_all(b"\0AUTH EXTERNAL 30\r\nBEGIN\r\n").await?;
        let mut answer = String::new();
        stream.read_line(&mut answer).await?;
        if !answer.starts_with("OK ") {
            return Err(io::Error::other("it admits only root"));
        }
        Ok(Self { stream, serial: 0 })
    }

    /// Calls a method with a tuple of arguments. Signals that come before the answer are dropped.
    pub(super) async fn call<Arguments: Serialize + Type>(
        &mut self,
        path: &str,
        interface: &str,
        member: &str,
        arguments: &Arguments,
    ) -> io::Result<Message> {
        self.serial += 1;
        let path = Value::from(ObjectPath::try_from(path).map_err(io::Error::other)?);
        let mut fields = encode(&(
            (PATH, path),
            (INTERFACE, Value::from(interface)),
            (MEMBER, Value::from(member)),
        ))?;
        // The signature is encoded by hand, because zvariant would put brackets around a signature
        // of several types.
        let signature = Arguments::SIGNATURE.to_string_no_parens();
        pad(&mut fields);
        fields.extend([SIGNATURE, 1, b'g', 0, signature.len() as u8]);
        fields.extend(signature.bytes().chain([0]));
        let body = encode(arguments)?;
        let lengths = (body.len() as u32, self.serial, fields.len() as u32);
        let mut message = [vec![BYTE_ORDER, METHOD_CALL, 0, 1], encode(&lengths)?, fields].concat();
        pad(&mut message);
        self.stream.write_all(&[message, body].concat()).await?;
        loop {
            let answer = self.receive().await?;
            if answer.field(REPLY_SERIAL) == Some(&Value::U32(self.serial)) {
                return match answer.kind {
                    ERROR => Err(io::Error::other(answer.body::<String>()?)),
                    _ => Ok(answer),
                };
            }
        }
    }

    pub(super) async fn receive(&mut self) -> io::Result<Message> {
        let mut bytes = vec![0; FIXED_HEADER];
        self.stream.read_exact(&mut bytes).await?;
        let context = Context::new_dbus(if bytes[0] == b'l' { LE } else { BE }, 0);
        let (_, body_length, _, fields_length): (u32, u32, u32, u32) =
            decode(&Data::new(&bytes, context))?;
        let body_start = (FIXED_HEADER + fields_length as usize).next_multiple_of(8);
        let length = body_start + body_length as usize;
        if length > MAX_MESSAGE {
            return Err(io::Error::other("it sent an oversized message"));
        }
        bytes.resize(length, 0);
        self.stream.read_exact(&mut bytes[FIXED_HEADER..]).await?;
        let body = Data::new(bytes.split_off(body_start), context);
        let (_, _, _, fields): (u32, u32, u32, _) = decode(&Data::new(&bytes, context))?;
        Ok(Message { kind: bytes[1], fields, body })
    }
}

fn decode<T: DeserializeOwned + Type>(data: &Data<'_, '_>) -> io::Result<T> {
    let (value, _bytes_read) = data.deserialize().map_err(io::Error::other)?;
    Ok(value)
}

impl Message {
    fn field(&self, code: u8) -> Option<&Value<'_>> {
        self.fields.iter().find(|(each, _)| *each == code).map(|(_, value)| &**value)
    }

    pub(super) fn is(&self, member: &str) -> bool {
        self.field(MEMBER) == Some(&Value::from(member))
    }

    pub(super) fn body<T: DeserializeOwned + Type>(&self) -> io::Result<T> {
        decode(&self.body)
    }
}
