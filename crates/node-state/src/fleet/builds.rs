//! Module images that are missing: one build for each, however many nodes wait for it.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use sha2::{Digest as _, Sha256};
use shimwright_api::{
    Arch, Assignment, Build, Digest, ImageName, MAX_BUILT_IMAGES, Name, Phase, Pin, SecretName,
    Text, Variables,
};

use super::standing::Standing;
use super::{Node, Runtime};

/// A build of one image.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct BuildOrder<'a> {
    /// The name of its Job. It differs if anything here does, or the retry annotation.
    pub name: String,
    /// The image to push.
    pub image: ImageName,
    /// The Secret to push with.
    pub push_secret: Option<&'a SecretName>,
    /// The Secret for the Dockerfile's own pulls. It is never the one that pushes.
    pub pull_secret: Option<&'a SecretName>,
    /// The architecture to build on.
    pub arch: Arch,
    /// How to build.
    pub build: &'a Build,
    /// All the build arguments, expanded.
    pub arguments: BTreeMap<String, String>,
}

/// How a build's Job stands.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum BuildState {
    /// It has not ended. If it is held up, this says why.
    Running(Option<String>),
    /// It pushed the image at this time.
    Succeeded(Timestamp),
    /// It failed, with this at the end of its log.
    Failed(String),
}

/// The Jobs of one runtime to create, and the names of those to delete.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct BuildPlan<'a> {
    /// The Jobs to create.
    pub create: Vec<BuildOrder<'a>>,
    /// The Jobs to delete.
    pub delete: Vec<&'a str>,
}

/// The build that each kind of node would need, by kernel and architecture.
#[derive(Default)]
pub(super) struct Builds<'a> {
    orders: BTreeMap<(String, String), BuildOrder<'a>>,
    jobs: Option<&'a BTreeMap<String, BuildState>>,
    /// What builds have pushed, the latest last.
    pub(super) images: Vec<Pin>,
}

/// A node's missing image, and its Job if there is one yet.
#[derive(Clone, Copy)]
pub(super) struct Awaited<'a> {
    pub(super) order: &'a BuildOrder<'a>,
    pub(super) state: Option<&'a BuildState>,
}

fn kind_of<'a>(node: &Node<'a>) -> (&'a str, &'a str) {
    (node.kernel, node.label("kubernetes.io/arch").unwrap_or_default())
}

/// A kubelet may report anything, and a Dockerfile puts its build arguments into shell commands.
fn is_a_release(kernel: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._+~-".contains(letter);
    kernel.starts_with(|first: char| first.is_ascii_digit()) && kernel.chars().all(is_plain)
}

impl<'a> Builds<'a> {
    pub(super) fn of(runtime: &'a Runtime, nodes: &[Node<'_>]) -> Self {
        let mut builds = Self {
            jobs: Some(&runtime.builds),
            images: runtime.built_images.clone(),
            ..Self::default()
        };
        let Ok((spec, _)) = &runtime.spec else { return builds };
        let Some(modules) = spec.kernel_modules.as_ref().filter(|_| runtime.deleted.is_none())
        else {
            return builds;
        };
        let kinds = std::collections::BTreeSet::from_iter(nodes.iter().map(kind_of));
        let order = |(kernel, arch): (&str, &str)| {
            let mapping = modules.mapping_for(kernel).filter(|_| is_a_release(kernel))?;
            let (build, key) = (mapping.build.as_ref()?, (kernel.to_owned(), arch.to_owned()));
            let arch: Arch = arch.parse().ok()?;
            let mut variables = Variables::new(String::new(), arch, kernel.to_owned(), false);
            variables.debug = spec.debug;
            let given =
                build.args.iter().map(|(key, it)| (key.to_string(), variables.expand(it.as_str())));
            let automatic = ["KERNEL_VERSION", "KERNEL_FULL_VERSION"]
                .map(|it| (it.to_owned(), kernel.to_owned()));
            let mut order = BuildOrder {
                name: String::new(),
                image: mapping.image.expand(kernel, arch).ok()?,
                push_secret: build.push_secret_ref.as_ref().or(mapping.secret_ref.as_ref()),
                pull_secret: build.push_secret_ref.as_ref().and(mapping.secret_ref.as_ref()),
                arch,
                build,
                arguments: automatic.into_iter().chain(given).collect(),
            };
            order.name = order.job_name(&runtime.name, runtime.retry.as_ref());
            Some((key, order))
        };
        builds.orders = kinds.iter().copied().filter_map(order).collect();
        // An image that is no longer built here is whatever its tag says.
        for (kernel, arch) in kinds {
            let unbuilt = modules.mapping_for(kernel).filter(|mapping| mapping.build.is_none());
            let image =
                unbuilt.and_then(|mapping| mapping.image.expand(kernel, arch.parse().ok()?).ok());
            builds.images.retain(|pin| Some(&pin.image) != image.as_ref());
        }
        builds.note_pushed(&runtime.pushed);
        builds
    }

    /// Past the limit, the oldest go that no Job has just pushed.
    fn note_pushed(&mut self, pushed: &BTreeMap<String, Digest>) {
        let of_order =
            |order: &BuildOrder<'_>| Some((order.image.clone(), pushed.get(&order.name)?.clone()));
        let latest =
            BTreeMap::from_iter(self.orders.values().filter_map(of_order).take(MAX_BUILT_IMAGES));
        self.images.retain(|pin| !latest.contains_key(&pin.image));
        self.images.extend(latest.into_iter().map(|(image, digest)| Pin::new(image, digest)));
        self.images.drain(..self.images.len().saturating_sub(MAX_BUILT_IMAGES));
    }

    fn order_for(&self, node: &Node<'_>) -> Option<&BuildOrder<'a>> {
        let kind = kind_of(node);
        self.orders.iter().find(|it| (it.0.0.as_str(), it.0.1.as_str()) == kind).map(|it| it.1)
    }

    /// The build of the image that a node with these orders misses. Older ones may name another.
    pub(super) fn awaited(&'a self, node: &Node<'_>, orders: &Assignment) -> Option<Awaited<'a>> {
        let order = self.order_for(node)?;
        let image = orders.payload.modules_for(node.kernel)?.image.expand(node.kernel, order.arch);
        (image.ok()? == order.image)
            .then(|| Awaited { order, state: self.jobs.and_then(|it| it.get(&order.name)) })
    }

    /// A Job stays until all the nodes that it is for are installed, so that no edit starts it again.
    pub(super) fn plan(&self, standings: &[(&Node<'_>, &Standing<'_>)]) -> BuildPlan<'a> {
        let Some(jobs) = self.jobs.filter(|it| !(it.is_empty() && self.orders.is_empty())) else {
            return BuildPlan::default();
        };
        let mut needed = BTreeMap::new();
        for (node, standing) in standings.iter().filter(|it| it.1.is_wanted) {
            let is_open = !matches!(standing.phase, Phase::Installed | Phase::Ineligible);
            if let Some(order) = self.order_for(node).filter(|_| is_open) {
                needed.entry(order.name.as_str()).or_insert((order, false)).1 |=
                    standing.build.is_some();
            }
        }
        let missing = needed
            .values()
            .filter(|(order, is_awaited)| *is_awaited && !jobs.contains_key(&order.name));
        BuildPlan {
            create: missing.map(|it| it.0.clone()).collect(),
            delete: jobs.keys().map(String::as_str).filter(|it| !needed.contains_key(it)).collect(),
        }
    }
}

impl BuildOrder<'_> {
    /// It goes into a label, so it has at most 63 characters.
    fn job_name(&self, runtime: &Name, retry: Option<&Text>) -> String {
        let build = (&self.build.dockerfile_config_map, &self.build.service_account_name);
        let mut identity = serde_json::json!([
            runtime,
            retry,
            self.image,
            self.push_secret,
            self.arch,
            build,
            self.arguments
        ]);
        // Left out where there is none, so that a Job of Shimwright 0.1 keeps its name.
        if let Some(secret) = self.pull_secret {
            identity = serde_json::json!([identity, secret]);
        }
        format!("{runtime:.44}-build-{}", hex::encode(&Sha256::digest(identity.to_string())[..6]))
    }
}

impl Awaited<'_> {
    pub(super) fn is_under_way(&self) -> bool {
        matches!(self.state, None | Some(BuildState::Running(_)))
    }

    /// Whether the image was pushed after the node was last given a turn.
    pub(super) fn is_news_to(&self, orders: &Assignment) -> bool {
        matches!(self.state, Some(BuildState::Succeeded(at)) if orders.turn.0 <= *at)
    }

    pub(super) fn explain(&self) -> Option<String> {
        let BuildOrder { name, image, build, .. } = self.order;
        let source = &build.dockerfile_config_map;
        let has_no_login = self.order.push_secret.is_some() && self.order.pull_secret.is_none();
        let hint = if has_no_login {
            " To pull a private base image, it needs both secretRef and build.pushSecretRef."
        } else {
            ""
        };
        match self.state {
            Some(BuildState::Succeeded(_)) => None,
            None => Some(format!("{image} is missing, and the Job {name} is to build it")),
            Some(BuildState::Running(None)) => Some(format!("the Job {name} is building {image}")),
            Some(BuildState::Running(Some(why))) => {
                Some(format!("the Job {name} is to build {image}, and {why}"))
            }
            Some(BuildState::Failed(log)) => Some(format!(
                "the Job {name} failed to build {image} from the ConfigMap {source}; mend it, and retry.{hint} Its log ends:\n{log}"
            )),
        }
    }
}
