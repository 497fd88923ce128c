//! Tells a running node from a root at rest. No I/O.

/// What a root shows of being a running system.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Signs {
    /// A chroot or a container build has a `/proc` too, so this alone shows nothing.
    pub(crate) has_boot_id: bool,
    pub(crate) has_service_manager: bool,
    pub(crate) has_kubelet: bool,
    pub(crate) has_cri_socket: bool,
}

impl Signs {
    pub(crate) fn is_running(self) -> bool {
        self.has_cri_socket || self.has_boot_id && (self.has_service_manager || self.has_kubelet)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chroot_with_proc_is_at_rest_and_a_node_whose_daemon_is_down_is_not() {
        let chroot = Signs { has_boot_id: true, ..Signs::default() };
        assert!(!chroot.is_running());
        assert!(Signs { has_service_manager: true, ..chroot }.is_running());
        assert!(Signs { has_kubelet: true, ..chroot }.is_running());
        assert!(Signs { has_cri_socket: true, ..Signs::default() }.is_running());
    }
}
