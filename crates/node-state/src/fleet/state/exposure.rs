//! Finds a runtime that would give away any runtime's signing key or push login.

use crate::fleet::input::runtime::Runtime;

/// Describes the first signing or push Secret, of any runtime in `all`, that `runtime` names in a
/// field that must not have it.
pub(crate) fn exposure(runtime: &Runtime, all: &[Runtime]) -> Option<String> {
    let spec = runtime.live_spec()?;
    let mappings = spec.kernel_modules.iter().flat_map(|modules| &modules.mappings);
    let builds = Vec::from_iter(mappings.filter_map(|mapping| mapping.build.as_ref()));

    let for_nodes = runtime.target()?.payload.secrets();
    for secret in for_nodes.chain(builds.iter().flat_map(|build| &build.secrets)) {
        if let Some(owner) =
            all.iter().find(|other| other.guarded_secrets.contains(secret.as_str()))
        {
            return Some(format!(
                "the NodeRuntime {} signs or pushes with the Secret {secret}, so no node or Dockerfile may read it; name another in secretRef or build.secrets",
                owner.name
            ));
        }
    }

    let jobs = spec.jobs.before_first_node.iter().chain(&spec.jobs.after_last_node);
    let for_jobs = jobs.filter_map(|job| job.secret_ref.as_ref());
    for secret in for_jobs.chain(builds.iter().filter_map(|build| build.push_secret_ref.as_ref())) {
        if let Some(owner) =
            all.iter().find(|other| other.guarded_secrets.signs_with(secret.as_str()))
        {
            return Some(format!(
                "the NodeRuntime {} signs with the Secret {secret}, so nothing else may read it; name another in jobs or build.pushSecretRef",
                owner.name
            ));
        }
    }
    None
}
