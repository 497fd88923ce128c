//! Stands for election, and leads while it holds the lease.

use std::pin::pin;

use kube::api::ListParams;
use kube::{Api, Client};
use shimwright_api::{NodeInstallation, NodeRuntime};
use tokio::sync::Mutex;

use crate::Metrics;
use crate::leader::Leader;
use crate::lease::Term;
use crate::write::WriteError;

/// Who this operator is.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// Where it keeps its Lease, its ControllerRevisions, its builds and its probe Pods.
    pub namespace: String,
    /// What tells it from the other replicas, such as its pod's name.
    pub identity: String,
    /// The image, with `buildah`, that builds module images.
    pub builder_image: String,
    /// Shimwright's own image, which probe Pods run. Without it, nodes prove their handlers with a
    /// container outside Kubernetes, and say so.
    pub probe_image: Option<String>,
    /// The architectures that the installer's image is for. A node of another is Ineligible. With
    /// none, every node is tried.
    pub architectures: Vec<String>,
    /// A Role in `namespace` that installers are bound to. It is kept to the Secrets that runtimes name.
    pub secret_role: Option<String>,
}

impl Settings {
    /// The default of `builder_image`.
    pub const BUILDER_IMAGE: &str = "quay.io/buildah/stable:v1.43.5";

    /// An operator's settings.
    pub fn new(namespace: impl Into<String>, identity: impl Into<String>) -> Self {
        Self {
            namespace: namespace.into(),
            identity: identity.into(),
            builder_image: Self::BUILDER_IMAGE.to_owned(),
            probe_image: None,
            architectures: Vec::new(),
            secret_role: None,
        }
    }
}

/// Runs the operator until `shutdown` ends. It outlasts any failure of the API server.
///
/// `on_ready` is called once it has read its lease and both kinds, and so could lead. `client`
/// should have `default_retry` off, or an eviction that a disruption budget refuses hangs.
pub async fn run(
    client: Client,
    settings: &Settings,
    metrics: &Metrics,
    on_ready: impl FnOnce(),
    shutdown: impl Future<Output = ()>,
) {
    let leases = Api::namespaced(client.clone(), &settings.namespace);
    let (mut shutdown, mut on_ready) = (pin!(shutdown), Some(on_ready));
    loop {
        let earn_readiness = async || {
            if on_ready.is_some() && can_read_both_kinds(&client).await {
                on_ready.take().into_iter().for_each(|ready| ready());
            }
        };
        let term = tokio::select! {
            () = &mut shutdown => return,
            term = Term::acquire(&leases, &settings.identity, earn_readiness) => Mutex::new(term),
        };
        tracing::info!(identity = settings.identity, "leading");
        metrics.set_leading(true);
        // Its lists come after the lease was taken, which is what makes the reservations enough.
        let leader = Leader::new(client.clone(), settings, metrics, &term);
        let is_shutting_down = tokio::select! {
            () = leader.lead(&mut shutdown) => true,
            () = Term::keep(&term) => false,
        };
        metrics.set_leading(false);
        if is_shutting_down {
            return term.into_inner().release().await;
        }
    }
}

async fn can_read_both_kinds(client: &Client) -> bool {
    let read = async {
        let one = ListParams::default().limit(1);
        Api::<NodeRuntime>::all(client.clone()).list_metadata(&one).await?;
        Api::<NodeInstallation>::all(client.clone()).list_metadata(&one).await
    };
    WriteError::in_time(read).await.inspect_err(|error| tracing::warn!(%error, "not ready")).is_ok()
}
