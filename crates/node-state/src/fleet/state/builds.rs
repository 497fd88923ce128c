//! Module images that are missing: one build for each, however many nodes wait for it.

use std::collections::{BTreeMap, BTreeSet};

use sha2::{Digest as _, Sha256};
use shimwright_api::{
    Arch, Assignment, Build, Digest, ImageName, MAX_BUILT_IMAGES, Name, NodeRuntimeSpec, Pin,
    SecretName, Text, Variables,
};

use crate::fleet::input::node::Node;
use crate::fleet::input::runtime::{BuildState, Runtime};

/// A build of one image.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct BuildRequest<'a> {
    /// The name of the Job. It changes with any other field, and with the retry annotation.
    pub name: String,
    /// The image to push.
    pub image: ImageName,
    /// The Secret to push with.
    pub push_secret: Option<&'a SecretName>,
    /// The Secret for the Dockerfile's own pulls, which is never the one that pushes.
    pub pull_secret: Option<&'a SecretName>,
    /// The kernel's release.
    pub kernel: String,
    /// The architecture to build on.
    pub arch: Arch,
    /// How to build.
    pub build: &'a Build,
    /// All the build arguments, expanded.
    pub arguments: BTreeMap<String, String>,
}

/// A runtime's builds: the build that each kernel and architecture would need, and the Jobs that
/// exist.
#[derive(Default)]
pub(crate) struct Builds<'a> {
    requests: Vec<(Platform, BuildRequest<'a>)>,
    /// The Jobs that exist, by name. They are not known for a runtime whose NodeRuntime is gone.
    pub(crate) jobs: Option<&'a BTreeMap<String, BuildState>>,
    /// What builds have pushed, the latest last.
    pub(crate) images: Vec<Pin>,
}

/// A node's missing image, and its Job if there is one yet.
#[derive(Clone, Copy)]
pub(crate) struct AwaitedBuild<'a> {
    pub(crate) request: &'a BuildRequest<'a>,
    pub(crate) state: Option<&'a BuildState>,
}

/// What a module image is built for.
struct Platform {
    kernel: String,
    arch: String,
}

/// Whether a text looks like a kernel's release. A kubelet may report anything, and a Dockerfile
/// puts its build arguments into shell commands.
fn is_a_release(kernel: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._+~-".contains(letter);
    kernel.starts_with(|first: char| first.is_ascii_digit()) && kernel.chars().all(is_plain)
}

/// The build arguments: the two that the Kernel Module Management operator (KMM) also sets, so that
/// its Dockerfiles work, and the spec's own with their variables expanded.
fn build_arguments(
    build: &Build,
    kernel: &str,
    arch: Arch,
    spec: &NodeRuntimeSpec,
) -> BTreeMap<String, String> {
    let mut variables = Variables::new(String::new(), arch, kernel.to_owned(), false);
    variables.debug = spec.debug;
    let automatic =
        ["KERNEL_VERSION", "KERNEL_FULL_VERSION"].map(|key| (key.to_owned(), kernel.to_owned()));
    let given =
        build.args.iter().map(|(key, value)| (key.to_string(), variables.expand(value.as_str())));
    automatic.into_iter().chain(given).collect()
}

/// A Job's name, which ends in a hash of `identity`. The name goes into a label of the Job's pods,
/// so it may have 63 characters, and `kind` may have 5.
pub(crate) fn name_of_job(runtime: &Name, kind: &str, identity: &serde_json::Value) -> String {
    format!("{runtime:.44}-{kind}-{}", hex::encode(&Sha256::digest(identity.to_string())[..6]))
}

impl<'a> Builds<'a> {
    pub(crate) fn of(runtime: &'a Runtime, nodes: &[Node<'_>]) -> Self {
        let mut builds = Self {
            jobs: Some(&runtime.builds),
            images: runtime.built_images.clone(),
            ..Self::default()
        };
        let Some(spec) = runtime.live_spec() else { return builds };
        let Some(modules) = &spec.kernel_modules else { return builds };
        let mut platforms = BTreeSet::from_iter(
            nodes.iter().map(|node| (node.kernel, node.arch_label().unwrap_or_default())),
        );
        let labels = BTreeSet::from_iter(platforms.iter().map(|(_, label)| *label));
        for kernel in &modules.upcoming_kernels {
            platforms.extend(labels.iter().map(|label| (kernel.as_str(), *label)));
        }
        for (kernel, label) in platforms {
            let (Some(mapping), Ok(arch)) = (modules.mapping_for(kernel), label.parse::<Arch>())
            else {
                continue;
            };
            let Ok(image) = mapping.image.expand(kernel, arch) else { continue };
            let Some(build) = &mapping.build else {
                // A mapping with no `build` drops the digest of an earlier build, so that nodes
                // follow the tag again.
                builds.images.retain(|pin| pin.image != image);
                continue;
            };
            if !is_a_release(kernel) {
                continue;
            }
            let mut request = BuildRequest {
                name: String::new(),
                image,
                push_secret: build.push_secret_ref.as_ref(),
                pull_secret: mapping.secret_ref.as_ref(),
                kernel: kernel.to_owned(),
                arch,
                build,
                arguments: build_arguments(build, kernel, arch, spec),
            };
            request.name = request.job_name(&runtime.name, runtime.retry.as_ref());
            builds
                .requests
                .push((Platform { kernel: kernel.to_owned(), arch: label.to_owned() }, request));
        }
        builds.note_pushed(&runtime.pushed);
        builds
    }

    /// Adds the digests that Jobs have pushed to `images`. The oldest digests are dropped to stay
    /// within the status's limit.
    fn note_pushed(&mut self, pushed: &BTreeMap<String, Digest>) {
        let of_request = |request: &BuildRequest<'_>| {
            Some((request.image.clone(), pushed.get(&request.name)?.clone()))
        };
        let requests = self.requests.iter().map(|(_, request)| request);
        let latest = BTreeMap::from_iter(requests.filter_map(of_request).take(MAX_BUILT_IMAGES));
        self.images.retain(|pin| !latest.contains_key(&pin.image));
        self.images.extend(latest.into_iter().map(|(image, digest)| Pin::new(image, digest)));
        self.images.drain(..self.images.len().saturating_sub(MAX_BUILT_IMAGES));
    }

    /// The build that would make the node's module image.
    pub(crate) fn request_for(&self, node: &Node<'_>) -> Option<&BuildRequest<'a>> {
        self.request_on(node.kernel, node.arch_label()?)
    }

    /// The build for a kernel, on the nodes with this label for their architecture.
    pub(crate) fn request_on(&self, kernel: &str, arch: &str) -> Option<&BuildRequest<'a>> {
        let (_, request) = self
            .requests
            .iter()
            .find(|(platform, _)| platform.kernel == kernel && platform.arch == arch)?;
        Some(request)
    }

    /// The build of the module image that the node has found missing. Gives `None` if there is no
    /// such build, or if the assignment is an older one that names another image.
    pub(crate) fn awaited(
        &'a self,
        node: &Node<'_>,
        assignment: &Assignment,
    ) -> Option<AwaitedBuild<'a>> {
        let request = self.request_for(node)?;
        let image =
            assignment.payload.modules_for(node.kernel)?.image.expand(node.kernel, request.arch);
        (image.ok()? == request.image).then(|| AwaitedBuild {
            request,
            state: self.jobs.and_then(|jobs| jobs.get(&request.name)),
        })
    }
}

impl BuildRequest<'_> {
    /// Whether the registry needs a login, and the only one given is the one that nodes read. Such
    /// a build is not started, since a node that could push could put code into other nodes'
    /// kernels.
    pub(crate) fn lacks_push_login(&self) -> bool {
        self.pull_secret.is_some() && self.push_secret.is_none()
    }

    fn job_name(&self, runtime: &Name, retry: Option<&Text>) -> String {
        let build = (&self.build.dockerfile_config_map, &self.build.service_account_name);
        let mut logins = self.push_secret.into_iter().chain(self.pull_secret);
        let mut identity = serde_json::json!([
            runtime,
            retry,
            self.image,
            logins.next(),
            self.arch,
            build,
            self.arguments
        ]);
        // A second login is hashed only if there is one, so that a Job of Shimwright 0.1 keeps its
        // name.
        if let Some(secret) = logins.next() {
            identity = serde_json::json!([identity, secret]);
        }
        let Build { secrets, node_selector, signing_secret_ref, .. } = self.build;
        if !secrets.is_empty() || !node_selector.is_empty() || signing_secret_ref.is_some() {
            identity = serde_json::json!([identity, secrets, node_selector, signing_secret_ref]);
        }
        name_of_job(runtime, "build", &identity)
    }
}

impl AwaitedBuild<'_> {
    pub(crate) fn is_under_way(&self) -> bool {
        match self.state {
            None => !self.request.lacks_push_login(),
            Some(state) => matches!(state, BuildState::Running(_)),
        }
    }

    /// Whether the image was pushed after the node was last given a turn.
    pub(crate) fn was_pushed_after(&self, assignment: &Assignment) -> bool {
        matches!(self.state, Some(BuildState::Succeeded(at)) if assignment.turn.0 <= *at)
    }

    pub(crate) fn explain(&self) -> Option<String> {
        let BuildRequest { name, image, build, .. } = self.request;
        let source = &build.dockerfile_config_map;
        match self.state {
            Some(BuildState::Succeeded(_)) => None,
            None if self.request.lacks_push_login() => Some(format!(
                "{image} is missing, and is not built: a build does not push with secretRef, which nodes read. Name a login that can push in build.pushSecretRef, and make secretRef read-only"
            )),
            None => Some(format!("{image} is missing, and the Job {name} is to build it")),
            Some(BuildState::Running(None)) => Some(format!("the Job {name} is building {image}")),
            Some(BuildState::Running(Some(why))) => {
                Some(format!("the Job {name} is to build {image}, and {why}"))
            }
            Some(BuildState::Failed(log)) => Some(format!(
                "the Job {name} failed to build {image} from the ConfigMap {source}; mend it, and run `shimwright retry`. Its log ends:\n{log}"
            )),
        }
    }
}
