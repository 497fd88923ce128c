//! kata-deploy's Helm values.

mod custom;
mod env;
mod nodes;
mod shims;

use serde_json::{Value, json};
use shimwright_api::Name;

use crate::Error;
use crate::kata::{self, Kata};
use crate::source::Source;

/// Keys that other charts are not likely to have.
const TELLING: [&str; 8] = [
    "/shims",
    "/defaultShim",
    "/k8sDistribution",
    "/customRuntimes",
    "/snapshotter/setup",
    "/runtimeClasses",
    "/deploymentMode",
    "/image/reference",
];

pub(crate) fn are_values(document: &Value) -> bool {
    document.get("kind").is_none()
        && (TELLING.iter().any(|it| document.pointer(it).is_some())
            || env::are_old_values(document))
}

pub(crate) fn convert(source: &mut Source) -> Result<(Name, Value), Error> {
    let suffix =
        source.text("/env/multiInstallSuffix")?.map(|it| format!("-{it}")).unwrap_or_default();
    let name: Name = format!("kata{suffix}")
        .parse()
        .map_err(|it| source.error("/env/multiInstallSuffix", it))?;
    let mut kata = Kata::new(name.as_str(), image(source)?);
    kata.owns_prefix = suffix.is_empty()
        && source.peek("/env/installationPrefix").as_str().is_none_or(str::is_empty);
    if !suffix.is_empty() {
        source.note("/env/multiInstallSuffix", "the names keep it, but the links are under /opt/kata, so a node can have only one Kata");
    }
    kata.secret = source.take("/imagePullSecrets/0/name")?;
    if let Some(secret) = &kata.secret {
        source.note(
            "/imagePullSecrets/0",
            format_args!("copy the Secret {secret} to Shimwright's namespace"),
        );
    }
    source.leave("", &["imagePullSecrets"], "an artifact takes one Secret, and has the first");

    let old = env::Settings::take(source)?;
    let debug = source.flag("/debug")?;
    kata.debug = source.older_or(old.debug, "/debug", debug).unwrap_or(false);
    shims::add(source, &mut kata, &old, &suffix)?;
    custom::add(source, &mut kata)?;
    if kata.classes.is_empty() {
        return Err(source.error("/shims", "none that is known is enabled"));
    }
    old.name_the_unused(source, &kata);
    if kata
        .classes
        .iter()
        .any(|it| it.snapshotter.as_deref().is_some_and(|it| ["nydus", "erofs"].contains(&it)))
    {
        source.note("", "kata-deploy's own snapshotters go when it is uninstalled; move the pods that use them first");
    }
    kata.remark(source);
    let mut spec = kata.spec();
    spec["nodeSelector"] = nodes::selector(source)?;
    spec["scheduling"] = json!({"nodeLabels": {kata::READY_LABEL: "true"}, "startupTaints": nodes::startup_taints(source)?});
    spec["rollout"]["maxUnavailable"] = nodes::budget(source)?;
    leave_the_rest(source);
    Ok((name, spec))
}

fn image(source: &mut Source) -> Result<String, Error> {
    let (default, default_tag) = kata::IMAGE.split_once(':').unwrap_or_default();
    let reference = source.text("/image/reference")?.unwrap_or(default.to_owned());
    if source.peek("/image/tag").is_number() {
        return Err(
            source.error("/image/tag", "it is a number, which may have lost a 0; put it in quotes")
        );
    }
    if reference.rsplit('/').next().is_some_and(|it| it.contains(':')) {
        source.leave("/image", &["tag"], "the reference has a tag or a digest");
        return Ok(reference);
    }
    let tag = source.text("/image/tag")?.unwrap_or_else(|| {
        source.note("/image/tag", format_args!("is not set, so {default_tag} is used; to keep your release, set it to the chart's appVersion and import again"));
        default_tag.to_owned()
    });
    Ok(format!("{reference}:{tag}"))
}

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
            "env/hostOS",
            "containerd/configDir",
            "containerd/configFileName",
            "containerd/runtimeSocket",
        ],
        "each node's own is found",
    );
    source.leave(
        "",
        &["containerd/userDropIn"],
        "put it in the node's own config; kata-deploy's copy goes when that is uninstalled",
    );
    source.leave(
        "",
        &["env/installationPrefix"],
        "set the chart's installer.installRoot; the links are under /opt/kata all the same",
    );
    source.leave(
        "",
        &["snapshotter"],
        "nydus is set up for the classes that use it, and any other is the node's to have",
    );
    source.leave(
        "",
        &["verification"],
        "each node is proven with a pod, which a class's `probe` can replace",
    );
    source.leave("", &["monitor"], "deploy kata-monitor by itself");
    source.leave("", &["devkit"], "add its extension to `unpack`, and a class for it");
    source.leave(
        "",
        &["node-feature-discovery", "nodeFeatureRules"],
        "deploy Node Feature Discovery and its rules by themselves",
    );
    source.leave(
        "",
        &["runtimeClasses/enabled", "env/createRuntimeClasses"],
        "the classes are always made, and take over any of the same name",
    );
}
