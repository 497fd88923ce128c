//! The gRPC services on the daemon's socket.

/// The containerd namespace that holds the kubelet's pods.
pub const KUBERNETES_NAMESPACE: &str = "k8s.io";

/// A gRPC service. The first two are CRI's, and the others are containerd's own.
#[derive(Clone, Copy)]
pub(crate) enum Service<'a> {
    Runtime,
    Images,
    Snapshots,
    ImageRecords,
    Content,
    Tasks { namespace: &'a str },
    Containers { namespace: &'a str },
    Namespaces { namespace: &'a str },
}

impl<'a> Service<'a> {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Runtime => "runtime.v1.RuntimeService",
            Self::Images => "runtime.v1.ImageService",
            Self::Snapshots => "containerd.services.snapshots.v1.Snapshots",
            Self::ImageRecords => "containerd.services.images.v1.Images",
            Self::Content => "containerd.services.content.v1.Content",
            Self::Tasks { .. } => "containerd.services.tasks.v1.Tasks",
            Self::Containers { .. } => "containerd.services.containers.v1.Containers",
            Self::Namespaces { .. } => "containerd.services.namespaces.v1.Namespaces",
        }
    }

    /// The containerd namespace that a call is made in.
    pub(crate) fn namespace(self) -> &'a str {
        match self {
            Self::Tasks { namespace }
            | Self::Containers { namespace }
            | Self::Namespaces { namespace } => namespace,
            Self::Runtime | Self::Images | Self::Snapshots | Self::ImageRecords | Self::Content => {
                KUBERNETES_NAMESPACE
            }
        }
    }
}
