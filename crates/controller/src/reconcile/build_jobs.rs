//! What the Jobs that build and check module images look like.
//!
//! Each step is a container of its own, and mounts only the Secrets that it needs. So the step that
//! runs a Dockerfile has neither the login that pushes nor the key that signs.

use std::collections::BTreeMap;

use k8s_openapi::api::batch::v1::Job;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use shimwright_api::{Arch, Build, NodeRuntimeSpec, SecretName, labels};
use shimwright_node_state::fleet::{BuildRequest, CheckRequest};

use crate::reconcile::pod_text::literal;
use crate::settings::Settings;
use crate::watch::objects::RawRuntime;

const TIME_LIMIT_SECONDS: u32 = 7200;
/// The program in Shimwright's image that signs and checks modules. That code is in the operator,
/// because in the installer it would take space on every node.
const OWN_PROGRAM: &str = "/usr/bin/shimwright-operator";
/// The annotation that holds a Dockerfile of our own, which the pod mounts as a file.
const OWN_DOCKERFILE: &str = "shimwright.dev/dockerfile";
/// The flag that has buildah unpack the image to where Shimwright's own steps find it.
const UNPACK: &str = "--output=type=local,dest=/work/image";

/// A volume, and where a step mounts it.
struct Mount {
    name: String,
    path: String,
    source: Value,
}

impl Mount {
    fn new(name: &str, path: &str, source: Value) -> Self {
        Self { name: name.to_owned(), path: path.to_owned(), source }
    }

    fn secret(name: &str, path: &str, secret: &str) -> Self {
        Self::new(name, path, json!({"secret": {"secretName": secret}}))
    }

    fn work() -> Self {
        Self::new("work", "/work", json!({"emptyDir": {}}))
    }

    fn own_dockerfile() -> Self {
        let field = json!({"fieldPath": format!("metadata.annotations['{OWN_DOCKERFILE}']")});
        let items = json!([{"path": "Dockerfile", "fieldRef": field}]);
        Self::new("own-dockerfile", "/own", json!({"downwardAPI": {"items": items}}))
    }
}

/// One container of a Job.
struct Step {
    container: Value,
    mounts: Vec<Mount>,
}

/// The steps of a Job's pod, in order, while the Job is being put together.
struct Steps<'a> {
    settings: &'a Settings,
    steps: Vec<Step>,
    own_dockerfile: Option<String>,
}

impl<'a> Steps<'a> {
    fn new(settings: &'a Settings) -> Self {
        Self { settings, steps: Vec::new(), own_dockerfile: None }
    }

    fn add(&mut self, name: &str, mut container: Value, arguments: &[String], mounts: Vec<Mount>) {
        container["name"] = json!(name);
        container["args"] = arguments.iter().map(|word| literal(word)).collect();
        container["volumeMounts"] = mounts
            .iter()
            .map(|mount| json!({"name": mount.name, "mountPath": mount.path}))
            .collect();
        container["terminationMessagePolicy"] = json!("FallbackToLogsOnError");
        self.steps.push(Step { container, mounts });
    }

    fn buildah(
        &mut self,
        name: &str,
        arguments: &[String],
        login: Option<&SecretName>,
        mut mounts: Vec<Mount>,
    ) {
        let builder = self.settings.names.builder.as_str();
        mounts.push(Mount::new("storage", "/var/lib/containers", json!({"emptyDir": {}})));
        mounts.push(Mount::secret("settings", "/settings", builder));
        let mut env = vec![
            json!({"name": "CONTAINERS_REGISTRIES_CONF", "value": "/settings/registries.conf"}),
            json!({"name": "SSL_CERT_DIR", "value": "/settings"}),
        ];
        for (name, key) in
            [("HTTPS_PROXY", "proxy"), ("HTTP_PROXY", "proxy"), ("NO_PROXY", "noProxy")]
        {
            env.push(json!({"name": name, "valueFrom": {"secretKeyRef": {"name": builder, "key": key, "optional": true}}}));
        }
        if let Some(secret) = login {
            mounts.push(Mount::secret(&format!("{name}-login"), "/login", secret.as_str()));
            env.push(json!({"name": "REGISTRY_AUTH_FILE", "value": "/login/.dockerconfigjson"}));
        }
        let container = json!({
            "image": self.settings.builder_image,
            "command": ["buildah"],
            "env": env,
            "securityContext": {"privileged": true, "runAsUser": 0},
        });
        self.add(name, container, arguments, mounts);
    }

    /// Adds a step that runs Shimwright's own `action` on the unpacked image.
    fn own(&mut self, action: &str, kernel: &str, flags: Vec<String>, mut mounts: Vec<Mount>) {
        let mut arguments = words([action, "--unpacked=/work/image"]);
        arguments.push(format!("--kernel={kernel}"));
        arguments.extend(flags);
        mounts.push(Mount::work());
        // The step runs as root, which owns the unpacked files.
        let container = json!({
            "image": self.settings.probe_image,
            "command": [OWN_PROGRAM, "module-image"],
            "securityContext": {"runAsUser": 0, "allowPrivilegeEscalation": false},
        });
        self.add(action, container, &arguments, mounts);
    }

    /// Adds a step that builds a Dockerfile of our own, in the work folder. A pod can have only one
    /// such step, since one annotation holds the Dockerfile.
    fn own_build(
        &mut self,
        name: &str,
        dockerfile: String,
        flag: &str,
        login: Option<&SecretName>,
    ) {
        self.own_dockerfile = Some(dockerfile);
        let arguments =
            words(["build", "--isolation=chroot", flag, "--file=/own/Dockerfile", "/work"]);
        self.buildah(name, &arguments, login, vec![Mount::work(), Mount::own_dockerfile()]);
    }

    fn into_job(
        self,
        name: &str,
        runtime: &RawRuntime,
        place: &Place<'_>,
    ) -> serde_json::Result<Job> {
        let mut volumes = BTreeMap::new();
        let mut containers = Vec::new();
        for Step { container, mounts } in self.steps {
            containers.push(container);
            for Mount { name, mut source, .. } in mounts {
                source["name"] = json!(name);
                volumes.insert(name, source);
            }
        }
        let last = containers.pop();
        let volumes = Vec::from_iter(volumes.into_values());
        let account = place.build.and_then(|build| build.service_account_name.as_ref());
        let account =
            account.map_or(self.settings.names.builder.as_str(), |account| account.as_str());
        let labels = json!({labels::RUNTIME: runtime.name_any()});
        let annotations = self.own_dockerfile.map(|text| json!({OWN_DOCKERFILE: text}));
        serde_json::from_value(json!({
            "metadata": {"name": name, "labels": labels, "ownerReferences": [runtime.owner_ref(&())]},
            "spec": {
                "backoffLimit": 0,
                "activeDeadlineSeconds": TIME_LIMIT_SECONDS,
                // A pod that a drain evicts, ours included, does not count as a failure of the
                // build.
                "podFailurePolicy": {"rules": [
                    {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
                ]},
                "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": {
                    "restartPolicy": "Never",
                    "serviceAccountName": account,
                    "automountServiceAccountToken": false,
                    "affinity": place.affinity(),
                    // The runtime's nodes may carry a startup taint until the image is there.
                    "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
                    "volumes": volumes,
                    "initContainers": containers,
                    "containers": [last],
                }},
            },
        }))
    }
}

fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    Vec::from(words.map(str::to_owned))
}

/// What decides where a Job runs, and as whom.
struct Place<'a> {
    spec: &'a NodeRuntimeSpec,
    build: Option<&'a Build>,
    arch: Arch,
}

impl Place<'_> {
    /// The affinity of a Job's pod. The pod is privileged, so unless the build names other nodes it
    /// runs only on the runtime's own, where the NodeRuntime's author is root already.
    fn affinity(&self) -> Value {
        let is = |key: &str, value: &str| json!({"key": key, "operator": "In", "values": [value]});
        let mut terms =
            vec![is("kubernetes.io/os", "linux"), is("kubernetes.io/arch", &self.arch.to_string())];
        if let Some(build) = self.build.filter(|build| !build.node_selector.is_empty()) {
            terms.extend(
                build.node_selector.iter().map(|(key, value)| is(key.as_str(), value.as_str())),
            );
        } else {
            let selector = &self.spec.node_selector;
            terms.extend(
                selector.match_labels.iter().map(|(key, value)| is(key.as_str(), value.as_str())),
            );
            terms.extend(selector.match_expressions.iter().map(|term| json!(term)));
        }
        json!({"nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": terms}]},
        }})
    }
}

/// The Job that builds an image, signs its modules if it has a key, and pushes it.
pub(crate) fn build(
    runtime: &RawRuntime,
    spec: &NodeRuntimeSpec,
    request: &BuildRequest<'_>,
    settings: &Settings,
) -> serde_json::Result<Job> {
    let image = request.image.as_str();
    let tag = format!("--tag={image}");
    let signing_secret = request.build.signing_secret_ref.as_ref();
    // The ConfigMap's key may be `dockerfile`, as for the Kernel Module Management operator, or
    // `Dockerfile`, as `kubectl create configmap --from-file` names it.
    let context = json!({"configMap": {
        "name": request.build.dockerfile_config_map,
        "optional": true,
        "items": [{"key": "dockerfile", "path": "Dockerfile"}, {"key": "Dockerfile", "path": "Dockerfile"}],
    }});
    let mut mounts = vec![Mount::new("context", "/context", context)];
    let mut arguments = words(["build", "--isolation=chroot"]);
    if signing_secret.is_some() {
        // The unsigned image gets a local name, so that it cannot be pushed by mistake.
        arguments.extend(words(["--tag=localhost/unsigned", UNPACK]));
        mounts.push(Mount::work());
    } else {
        arguments.push(tag.clone());
    }
    for (index, secret) in request.build.secrets.iter().enumerate() {
        let path = format!("/secrets/{secret}");
        arguments.push(format!("--volume={path}:/run/secrets/{secret}:ro"));
        mounts.push(Mount::secret(&format!("secret-{index}"), &path, secret.as_str()));
    }
    arguments
        .extend(request.arguments.iter().map(|(key, value)| format!("--build-arg={key}={value}")));
    arguments.extend(words(["--file=/context/Dockerfile", "/context"]));

    let mut steps = Steps::new(settings);
    steps.buildah("build", &arguments, request.pull_secret, mounts);
    if let Some(secret) = signing_secret {
        let key = Mount::secret("signing-key", "/signing-key", secret.as_str());
        steps.own("sign", &request.kernel, words(["--secret=/signing-key"]), vec![key]);
        steps.own_build("pack", "FROM scratch\nCOPY image/ /\n".to_owned(), &tag, None);
    }
    let push = words(["push", "--digestfile=/dev/termination-log", image]);
    steps.buildah("push", &push, request.push_secret, Vec::new());
    let place = Place { spec, build: Some(request.build), arch: request.arch };
    steps.into_job(&request.name, runtime, &place)
}

/// The Job that pulls an image, and checks it for a kernel that no node runs.
pub(crate) fn check(
    runtime: &RawRuntime,
    spec: &NodeRuntimeSpec,
    request: &CheckRequest<'_>,
    settings: &Settings,
) -> serde_json::Result<Job> {
    let mapping = request.mapping;
    let build = mapping.build.as_ref();
    let mut flags =
        Vec::from_iter(mapping.load.iter().map(|module| format!("--module={}", module.name)));
    flags.extend(mapping.firmware_path.iter().map(|folder| format!("--firmware={folder}")));
    if build.is_some_and(|build| build.signing_secret_ref.is_some()) {
        flags.push("--signed".to_owned());
    }
    let mut steps = Steps::new(settings);
    let dockerfile = format!("FROM {}\nLABEL unpacked=true\n", request.image);
    steps.own_build("pull", dockerfile, UNPACK, mapping.secret_ref.as_ref());
    steps.own("check", request.kernel, flags, Vec::new());
    steps.into_job(&request.name, runtime, &Place { spec, build, arch: request.arch })
}
