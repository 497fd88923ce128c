//! Gives an isolated daemon's empty network an address and a default route, both on `lo`.
//!
//! containerd looks for those when its config leaves the stream server's address empty.

use std::io;
use std::os::fd::AsRawFd;

use nix::libc;
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};

/// The interface index of `lo`.
const LOOPBACK: [u8; 4] = 1_u32.to_ne_bytes();
/// An address from the range that is reserved for documentation.
const ADDRESS: [u8; 4] = [192, 0, 2, 1];

/// Brings `lo` up, and adds the address and the route. The messages are those of rtnetlink(7).
pub(crate) fn set_up() -> io::Result<()> {
    let inet = libc::AF_INET as u8;
    let up = (libc::IFF_UP as u32).to_ne_bytes();
    let attribute = |kind: u16, value: [u8; 4]| {
        [&8_u16.to_ne_bytes()[..], &kind.to_ne_bytes(), &value].concat()
    };
    let route = [
        inet,
        0,
        0,
        0,
        libc::RT_TABLE_MAIN,
        libc::RTPROT_BOOT,
        libc::RT_SCOPE_LINK,
        libc::RTN_UNICAST,
    ];
    let create = libc::NLM_F_CREATE;
    let messages = [
        (libc::RTM_NEWLINK, 0, [[0; 4], LOOPBACK, up, up].concat()),
        (
            libc::RTM_NEWADDR,
            create,
            [&[inet, 32, 0, 0][..], &LOOPBACK, &attribute(libc::IFA_LOCAL, ADDRESS)].concat(),
        ),
        (
            libc::RTM_NEWROUTE,
            create,
            [&route[..], &[0; 4], &attribute(libc::RTA_OIF, LOOPBACK)].concat(),
        ),
    ];
    let kernel = socket(
        AddressFamily::Netlink,
        SockType::Raw,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkRoute,
    )?;
    for (kind, flags, body) in messages {
        let length = 16 + body.len() as u32;
        let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | flags) as u16;
        let message =
            [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body]
                .concat();
        send(kernel.as_raw_fd(), &message, MsgFlags::empty())?;
        let mut answer = [0; 20];
        recv(kernel.as_raw_fd(), &mut answer, MsgFlags::empty())?;
        // After the 16 bytes of its header, the answer has 0 or a negated error number.
        let [.., a, b, c, d] = answer;
        if let error @ ..0 = i32::from_ne_bytes([a, b, c, d]) {
            return Err(io::Error::from_raw_os_error(-error));
        }
    }
    Ok(())
}
