//! What a program chooses when it runs the controller.

/// The settings of one replica of the operator.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// The namespace of the Lease, the ControllerRevisions, the builds and the probe Pods.
    pub namespace: String,
    /// What tells this replica from the others, such as its pod's name.
    pub identity: String,
    /// The image, with `buildah`, that builds module images.
    pub builder_image: String,
    /// Shimwright's own image, which probe Pods run. Without it, nodes prove their handlers with a
    /// container outside Kubernetes, and say so. The Jobs that sign or check modules need it.
    pub probe_image: Option<String>,
    /// The architectures that the installer's image is for. A node of another is Ineligible. With
    /// none, every node is tried.
    pub architectures: Vec<String>,
    /// A Role in `namespace` that installers are bound to. The operator rewrites its rules, so that
    /// it allows only the Secrets that runtimes name.
    pub secret_role: Option<String>,
    /// The names that the operator goes by, and those of the objects that it relies on.
    pub names: Names,
}

/// The names that a program with a chart of its own may change. The defaults are those of
/// Shimwright's chart, whose Roles and admission policies allow no other Lease and builder.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Names {
    /// The Lease. All controllers of one cluster must share it, or each of them leads.
    pub lease: String,
    /// The controller that Events name as their source.
    pub reporter: String,
    /// The field manager of the objects that are created and changed, other than Events. With
    /// `None`, the API server derives one from the client's user agent.
    pub field_manager: Option<String>,
    /// The `app.kubernetes.io/name` label of the operator's own pods, which a drain never evicts.
    /// Those that also have `app.kubernetes.io/component=operator` are deleted, for their Deployment
    /// to replace, once their node has been given a runtime.
    pub app: String,
    /// The ServiceAccount of build Jobs, and the Secret with their registry and proxy settings. A
    /// runtime's own job that names no ServiceAccount runs as this one too.
    pub builder: String,
    /// The ServiceAccount of probe Pods, and their PriorityClass, which must never preempt.
    pub probe: String,
}

impl Default for Names {
    fn default() -> Self {
        Self {
            lease: "shimwright-operator".to_owned(),
            reporter: "shimwright-operator".to_owned(),
            field_manager: None,
            app: "shimwright".to_owned(),
            builder: "shimwright-builder".to_owned(),
            probe: "shimwright-probe".to_owned(),
        }
    }
}

impl Settings {
    /// The default of `builder_image`.
    pub const BUILDER_IMAGE: &str = "quay.io/buildah/stable:v1.43.5";

    /// Settings with the chart's names, no probe image and no Role.
    pub fn new(namespace: impl Into<String>, identity: impl Into<String>) -> Self {
        Self {
            namespace: namespace.into(),
            identity: identity.into(),
            builder_image: Self::BUILDER_IMAGE.to_owned(),
            probe_image: None,
            architectures: Vec::new(),
            secret_role: None,
            names: Names::default(),
        }
    }
}
