//! Converts kata-deploy's values to a spec.

use serde_json::{Value, json};
use shimwright_api::Name;

use crate::error::Error;
use crate::kata::installation::{CATALOG_IMAGE, INSTANCE_LABEL_PREFIX, Kata, READY_LABEL};
use crate::kata::release::Release;
use crate::kata_deploy::{custom, env, host, nodes, shims};
use crate::source::Source;

/// The spec that the values become, and its name. The values have no name of their own, so one is
/// made for them.
pub(crate) struct NamedSpec {
    pub(crate) name: Name,
    pub(crate) spec: Value,
}

pub(crate) fn convert(source: &mut Source) -> Result<NamedSpec, Error> {
    let instance = source.text("/env/multiInstallSuffix")?;
    let suffix = instance.as_ref().map(|instance| format!("-{instance}")).unwrap_or_default();
    let name: Name = format!("kata{suffix}")
        .parse()
        .map_err(|error| source.error("/env/multiInstallSuffix", error))?;
    let mut kata = Kata::new(name.as_str(), image(source)?);
    kata.owns_prefix = suffix.is_empty()
        && source.peek("/env/installationPrefix").as_str().is_none_or(str::is_empty);
    if !kata.owns_prefix {
        source.note("", "nothing is put at /opt/kata or at the old prefix; where a drop-in names a file of Kata's, write $(root) for that folder");
    }
    kata.secret = source.take("/imagePullSecrets/0/name")?;
    if let Some(secret) = &kata.secret {
        source.note(
            "/imagePullSecrets/0",
            format_args!("copy the Secret {secret} to Shimwright's namespace"),
        );
    }
    source.leave("", &["imagePullSecrets"], "an artifact takes one Secret, and has the first");

    let old = env::Settings::take(source, &kata)?;
    let debug = source.flag("/debug")?;
    kata.debug = source.prefer_older(old.debug, "/debug", debug).unwrap_or(false);
    shims::add(source, &mut kata, &old, &suffix)?;
    custom::add(source, &mut kata)?;
    if kata.classes.is_empty() {
        return Err(source.error(
            "/shims",
            "no known shim is enabled, so there would be no class; enable one, such as qemu",
        ));
    }
    old.note_unused_entries(source, &kata);
    if kata.classes.iter().any(|class| class.uses_snapshotter("nydus")) {
        source.note("", "kata-deploy's clean-up deletes its nydus snapshotter under running pods; retire kata-deploy without it, as in docs/guides/migrating/kata-deploy.md");
    }
    kata.add_notes(source);
    let mut spec = kata.spec();
    host::add(source, &kata, &mut spec)?;
    spec["nodeSelector"] = nodes::selector(source)?;
    spec["scheduling"] = json!({"nodeLabels": {READY_LABEL: "true"}, "startupTaints": nodes::startup_taints(source)?});
    // From 4.1, kata-deploy's classes have their pods select a label of the installation's own. Its
    // clean-up removes that label, and a kubelet that then restarted would fail those pods.
    if kata.release >= Release::new(4, 1) {
        let label = format!("{INSTANCE_LABEL_PREFIX}{}", instance.as_deref().unwrap_or("default"));
        spec["scheduling"]["nodeLabels"][label] = json!("true");
    }
    spec["rollout"]["maxUnavailable"] = nodes::budget(source)?;
    leave_the_rest(source);
    Ok(NamedSpec { name, spec })
}

fn image(source: &mut Source) -> Result<String, Error> {
    let (default, default_tag) = CATALOG_IMAGE.split_once(':').unwrap_or_default();
    let reference = source.text("/image/reference")?.unwrap_or(default.to_owned());
    if source.peek("/image/tag").is_number() {
        return Err(
            source.error("/image/tag", "it is a number, which may have lost a 0; put it in quotes")
        );
    }
    // The digest decides what is pulled, but only a tag tells which release that is.
    if let Some((name, digest)) = reference.split_once('@')
        && digest.contains(':')
        && !has_tag_or_digest(name)
        && source
            .peek("/image/tag")
            .as_str()
            .is_some_and(|tag| !tag.is_empty() && !tag.contains('@'))
    {
        let tag: String = source.require("/image/tag")?;
        return Ok(format!("{name}:{tag}@{digest}"));
    }
    if has_tag_or_digest(&reference) {
        source.leave("/image", &["tag"], "the reference has a tag or a digest");
        return Ok(reference);
    }
    let tag = source.text("/image/tag")?.unwrap_or_else(|| {
        source.note("/image/tag", format_args!("is not set, so {default_tag} is used; to keep your release, set it to the chart's appVersion and import again"));
        default_tag.to_owned()
    });
    Ok(format!("{reference}:{tag}"))
}

fn has_tag_or_digest(reference: &str) -> bool {
    reference.rsplit('/').next().is_some_and(|last_segment| last_segment.contains(':'))
}

/// Notes the known values that a NodeRuntime has no place for.
fn leave_the_rest(source: &mut Source) {
    let of_pods = [
        "affinity",
        "deploymentMode",
        "health",
        "imagePullPolicy",
        "job",
        "kubectlImage",
        "logLevel",
        "podAnnotations",
        "podLabels",
        "priorityClassName",
        "resources",
        "selinux",
        "updateStrategy",
    ];
    source.leave("", &of_pods, "what is left of it concerns kata-deploy's own pods");
    source.leave(
        "",
        &["tolerations"],
        "the installer tolerates every taint, so keep other nodes out with nodeSelector",
    );
    source.leave(
        "",
        &[
            "k8sDistribution",
            "containerd/configDir",
            "containerd/configFileName",
            "containerd/runtimeSocket",
        ],
        "Shimwright detects each node's distribution by itself",
    );
    source.leave(
        "/env",
        &["hostOS"],
        "it changes only Cloud Hypervisor's classes, up to Kata 3.31",
    );
    source.leave(
        "",
        &["nodeBinaries"],
        "add each image to `artifacts`, and its programs to `links`",
    );
    source.leave("", &["rootless"], "set it in a drop-in, and prepare the node with `hostFiles`");
    source.leave(
        "",
        &["env/installationPrefix"],
        "to choose where the files go, set the chart's installer.installRoot",
    );
    source.leave("", &["snapshotter"], "the rest of it is about a snapshotter that is not set up");
    source.leave(
        "",
        &["verification"],
        "each node is proven with a pod, which a class's `probe` can replace",
    );
    source.leave("", &["monitor"], "set the chart's kata.monitorImage");
    source.leave("", &["devkit"], "add its extension to `unpack`, and a class for it");
    source.leave(
        "",
        &["node-feature-discovery", "nodeFeatureRules"],
        "deploy Node Feature Discovery by itself, and set the chart's kata.nodeFeatureRule",
    );
    source.leave(
        "",
        &["runtimeClasses/enabled", "env/createRuntimeClasses"],
        "the classes are always made, and take over any of the same name",
    );
}
