//! How far a handler is proven.

use shimwright_api::{Handler, Verify};

use crate::record::Record;

/// How much a proof shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// The daemon lists each handler. That is enough for files that have passed a proof before.
    Listed,
    /// A container runs outside Kubernetes.
    Container,
    /// A Pod runs or, with no cluster, a container.
    Pod,
}

impl Depth {
    /// This depth, or less if `class` asks that nothing be run under its handler.
    #[must_use]
    pub fn for_class(self, class: &Handler, is_containerd: bool) -> Self {
        if is_only_listed(class, is_containerd) { Self::Listed } else { self }
    }

    /// Whether the pause image is pulled for the snapshotter of `class` beforehand. The node may have
    /// discarded that image's layers, and under a class that is only listed no Pod would show that.
    pub fn pulls_pause_image_for(self, class: &Handler, is_containerd: bool) -> bool {
        self == Self::Pod
            && is_containerd
            && class.containerd.snapshotter.is_some()
            && is_only_listed(class, is_containerd)
    }

    /// The depth for the daemon's default handler, `name`. If that is a class of any runtime in
    /// `record`, the class limits the depth.
    #[must_use]
    pub fn for_default_handler(self, record: &Record, name: &str, is_containerd: bool) -> Self {
        let class = record.runtimes.values().find_map(|payload| payload.handler(name));
        class.map_or(self, |class| self.for_class(class, is_containerd))
    }

    /// Whether a new OCI runtime gets a trial before the switch. A proof with no Pod needs none: only
    /// a repair or a rollback asks for such a proof, and those bring files that have passed before.
    pub fn runs_trial(self) -> bool {
        self == Self::Pod
    }

    /// The depth once anything on the node has changed: at least a container runs.
    #[must_use]
    pub fn after_switch(self) -> Self {
        self.max(Self::Container)
    }

    /// Whether a runtime's own `checks` run. They never do in a repair: a check that failed there, as
    /// it may just after a boot, would undo the repair that running pods need.
    pub fn runs_checks(self) -> bool {
        self == Self::Pod
    }
}

/// Whether a class asks, with `verify: Handler`, that nothing be run under its handler.
pub fn is_only_listed(class: &Handler, is_containerd: bool) -> bool {
    let verify =
        if is_containerd { class.verify } else { class.crio.verify.unwrap_or(class.verify) };
    verify == Verify::Handler
}
