//! Tells a running node from a root at rest.

/// What a root shows of being a running system.
#[derive(Debug, Clone, Copy, Default)]
pub struct SignsOfLife {
    /// The root has a `/proc`. So has a chroot or a container build, so this alone shows nothing.
    pub has_boot_id: bool,
    /// systemd or OpenRC runs in the root.
    pub has_service_manager: bool,
    /// A kubelet runs in the root.
    pub has_kubelet: bool,
    /// The CRI socket is there, whether or not it answers.
    pub has_cri_socket: bool,
}

impl SignsOfLife {
    /// Whether the root is that of a running node, even one whose daemon is down.
    pub fn is_running(self) -> bool {
        self.has_cri_socket || self.has_boot_id && (self.has_service_manager || self.has_kubelet)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chroot_with_proc_is_at_rest_and_a_node_whose_daemon_is_down_is_not() {
        let chroot = SignsOfLife { has_boot_id: true, ..SignsOfLife::default() };
        assert!(!chroot.is_running());
        assert!(SignsOfLife { has_service_manager: true, ..chroot }.is_running());
        assert!(SignsOfLife { has_kubelet: true, ..chroot }.is_running());
        assert!(SignsOfLife { has_cri_socket: true, ..SignsOfLife::default() }.is_running());
    }
}
