//! Finds a runtime that would give away any runtime's signing key or push login.

use shimwright_api::SecretName;

use crate::fleet::input::runtime::Runtime;

/// Describes the first signing or push Secret, of any runtime in `all`, that `runtime` names in a
/// field that must not have it.
pub(crate) fn exposure(runtime: &Runtime, all: &[Runtime]) -> Option<String> {
    by_nodes_or_builds(runtime, all).or_else(|| by_jobs(runtime, all))
}

fn by_nodes_or_builds(runtime: &Runtime, all: &[Runtime]) -> Option<String> {
    let spec = runtime.live_spec()?;
    let mappings = spec.kernel_modules.iter().flat_map(|modules| &modules.mappings);
    let builds = Vec::from_iter(mappings.filter_map(|mapping| mapping.build.as_ref()));

    let for_nodes = runtime.target()?.payload.secrets();
    for secret in for_nodes.chain(builds.iter().flat_map(|build| &build.secrets)) {
        if let Some(owner) = guardian_of(secret, all) {
            return Some(format!(
                "the NodeRuntime {} signs or pushes with the Secret {secret}, so no node or Dockerfile may read it; name another in secretRef or build.secrets",
                owner.name
            ));
        }
    }

    for secret in builds.iter().filter_map(|build| build.push_secret_ref.as_ref()) {
        if let Some(owner) =
            all.iter().find(|other| other.guarded_secrets.signs_with(secret.as_str()))
        {
            return Some(format!(
                "the NodeRuntime {} signs with the Secret {secret}, so nothing else may read it; name another in build.pushSecretRef",
                owner.name
            ));
        }
    }
    None
}

/// A deleted runtime's `afterLastNode` counts too. It can still be edited, and runs even if the rest
/// of the spec cannot be used.
fn by_jobs(runtime: &Runtime, all: &[Runtime]) -> Option<String> {
    let jobs = &runtime.jobs.wanted;
    let first = if runtime.deleted.is_none() { jobs.before_first_node.as_ref() } else { None };
    for (field, job) in
        [("beforeFirstNode", first), ("afterLastNode", jobs.after_last_node.as_ref())]
    {
        if let Some(secret) = job.and_then(|job| job.secret_ref.as_ref())
            && let Some(owner) = guardian_of(secret, all)
        {
            return Some(format!(
                "the NodeRuntime {} signs or pushes with the Secret {secret}, so no job may read it; name another in jobs.{field}.secretRef",
                owner.name
            ));
        }
    }
    None
}

/// The first runtime that signs or pushes with the Secret.
fn guardian_of<'a>(secret: &SecretName, all: &'a [Runtime]) -> Option<&'a Runtime> {
    all.iter().find(|runtime| runtime.guarded_secrets.contains(secret.as_str()))
}
