//! Asks the kernel about a network namespace, or changes it, with the messages of rtnetlink(7).

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::libc;
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};

const HEADER_BYTES: usize = 16;
/// The kernel puts at most this much of a list in one datagram.
const DATAGRAM_BYTES: usize = 32 << 10;
/// How often a list is asked for, if it changes each time while it is being sent.
const TRIES: usize = 5;

/// A socket, which stays in the network namespace of the thread that opened it.
pub(super) struct Rtnetlink(OwnedFd);

#[derive(Default)]
struct Answer {
    /// The messages, without their headers.
    bodies: Vec<Vec<u8>>,
    /// Whether the list changed meanwhile, so that it may lack an entry.
    is_interrupted: bool,
}

impl Rtnetlink {
    pub(super) fn open() -> io::Result<Self> {
        Ok(Self(socket(
            AddressFamily::Netlink,
            SockType::Raw,
            SockFlag::SOCK_CLOEXEC,
            SockProtocol::NetlinkRoute,
        )?))
    }

    /// Makes a change, and waits for the kernel to confirm it.
    pub(super) fn change(&self, kind: u16, flags: libc::c_int, body: &[u8]) -> io::Result<()> {
        self.ask(kind, libc::NLM_F_ACK | flags, body).map(drop)
    }

    /// The body of each entry in one of the kernel's lists.
    pub(super) fn list(&self, kind: u16, body: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let mut answer = Answer::default();
        for _ in 0..TRIES {
            answer = self.ask(kind, libc::NLM_F_DUMP, body)?;
            if !answer.is_interrupted {
                break;
            }
        }
        Ok(answer.bodies)
    }

    fn ask(&self, kind: u16, flags: libc::c_int, body: &[u8]) -> io::Result<Answer> {
        let length = (HEADER_BYTES + body.len()) as u32;
        let flags = (libc::NLM_F_REQUEST | flags) as u16;
        let request =
            [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body]
                .concat();
        send(self.0.as_raw_fd(), &request, MsgFlags::empty())?;
        let mut answer = Answer::default();
        let mut datagram = vec![0; DATAGRAM_BYTES];
        loop {
            let received = recv(self.0.as_raw_fd(), &mut datagram, MsgFlags::empty())?;
            let mut rest = &datagram[..received];
            while !rest.is_empty() {
                let message = take_message(&mut rest).ok_or(io::ErrorKind::InvalidData)?;
                answer.is_interrupted |= message.flags & libc::NLM_F_DUMP_INTR != 0;
                if message.kind == libc::NLMSG_DONE || message.kind == libc::NLMSG_ERROR {
                    // The last message starts with 0, or with a negated error number.
                    return match u32_at(message.body, 0).unwrap_or_default().cast_signed() {
                        error @ ..0 => Err(io::Error::from_raw_os_error(-error)),
                        _ => Ok(answer),
                    };
                }
                answer.bodies.push(message.body.to_vec());
            }
        }
    }
}

struct Message<'a> {
    kind: libc::c_int,
    flags: libc::c_int,
    body: &'a [u8],
}

/// Takes the first message off a datagram. `None` if it is cut short.
fn take_message<'a>(datagram: &mut &'a [u8]) -> Option<Message<'a>> {
    let bytes = *datagram;
    let length = u32_at(bytes, 0)? as usize;
    let body = bytes.get(HEADER_BYTES..length)?;
    *datagram = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
    Some(Message { kind: u16_at(bytes, 4)?.into(), flags: u16_at(bytes, 6)?.into(), body })
}

/// The value of the first of the `attributes` that is of this kind.
pub(super) fn attribute(mut attributes: &[u8], kind: u16) -> Option<&[u8]> {
    loop {
        let length = usize::from(u16_at(attributes, 0)?);
        let value = attributes.get(4..length)?;
        if u16_at(attributes, 2)? & libc::NLA_TYPE_MASK as u16 == kind {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

pub(super) fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn u16_at(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}
