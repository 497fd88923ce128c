//! Gives an isolated daemon's empty network an address and a default route, both on `lo`.
//!
//! containerd looks for those when its config leaves the stream server's address empty.

use std::io;

use nix::libc;

use super::rtnetlink::Rtnetlink;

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
    let kernel = Rtnetlink::open()?;
    for (kind, flags, body) in messages {
        kernel.change(kind, flags, &body)?;
    }
    Ok(())
}
