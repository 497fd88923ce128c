//! Asks the kernel whether it accepts a module's signature and format, and loads nothing.
//!
//! Only the kernel can tell. `/proc/keys` shows neither the issuer and the serial number by which a
//! signature names its key, nor which keys count for modules.
//!
//! The kernel checks a module's signature first, and reads the module's parameters before it runs
//! any of the module's code. So a load whose parameters cannot be read always fails, and its error
//! shows whether the signature has passed. `insmod` cannot make such a load.

use std::fs::File;
use std::io::{self, BufReader, Read};

use camino::Utf8Path;
use nix::errno::Errno;
use nix::libc;
use shimwright_node_plan::modules::fitness::Misfit;

use crate::interface::error::Error;
use crate::sys::root::{Root, failed};

/// An address that no process can have. A null pointer might one day stand for "no parameters".
const UNREADABLE: usize = usize::MAX;

/// What the kernel holds against the signature or the format of the module in `file`, if anything.
pub(super) fn objection_to(root: &Root, file: &Utf8Path) -> Result<Option<Misfit>, Error> {
    let module = root.local(file).and_then(File::open).and_then(read_module);
    Ok(objection_in(fail_to_load(&module.map_err(failed("read", file))?)))
}

/// The module as the kernel takes it. A signature covers the module before its compression.
fn read_module(file: File) -> io::Result<Vec<u8>> {
    let mut module = Vec::new();
    shimwright_artifact::decompress(BufReader::new(file))?.read_to_end(&mut module)?;
    Ok(module)
}

#[allow(unsafe_code)]
fn fail_to_load(module: &[u8]) -> Errno {
    // SAFETY: the kernel only reads `module`, which outlives the call. It checks the other address
    // before it reads there.
    unsafe { libc::syscall(libc::SYS_init_module, module.as_ptr(), module.len(), UNREADABLE) };
    Errno::last()
}

/// With `sig_enforce` the kernel rejects the key, and under lockdown it denies permission. A wrong
/// format or vermagic would fail the real load too. Any other error may not: a missing symbol, for
/// one, may come with a module that is loaded only later.
fn objection_in(error: Errno) -> Option<Misfit> {
    match error {
        Errno::EKEYREJECTED | Errno::ENOKEY | Errno::EPERM | Errno::EBADMSG => {
            Some(Misfit::Untrusted(error.desc()))
        }
        Errno::ENOEXEC => Some(Misfit::Invalid),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_with_a_trusted_key_and_an_invalid_format_is_refused() {
        assert_eq!(objection_in(Errno::ENOEXEC), Some(Misfit::Invalid));
    }

    #[test]
    fn a_load_that_fails_after_the_signature_check_shows_a_trusted_key() {
        for later in [Errno::EFAULT, Errno::ENOENT, Errno::EINVAL, Errno::EEXIST] {
            assert_eq!(objection_in(later), None);
        }
        for refusal in [Errno::EKEYREJECTED, Errno::ENOKEY, Errno::EPERM, Errno::EBADMSG] {
            assert!(matches!(objection_in(refusal), Some(Misfit::Untrusted(_))), "{refusal}");
        }
    }
}
