//! The kernels of the lab's virtual machines.

/// Whether the lab can run virtual machines here. They run this machine's programs on x86 kernels,
/// so this machine must be x86.
pub const HAS_MACHINES: bool = cfg!(target_arch = "x86_64");

/// The kernel of a node under QEMU. Debian's gVisor runs on this kernel unchanged.
pub(crate) const QEMU_KERNEL: Kernel = Kernel::Bookworm;

/// Debian's cloud kernels.
#[derive(Clone, Copy, Debug)]
pub enum Kernel {
    /// 6.1, with plain modules.
    Bookworm,
    /// 6.12, with compressed modules.
    Trixie,
}

impl Kernel {
    pub(crate) const ALL: [Self; 2] = [Self::Bookworm, Self::Trixie];

    pub(crate) fn suite(self) -> &'static str {
        match self {
            Self::Bookworm => "bookworm",
            Self::Trixie => "trixie",
        }
    }
}
