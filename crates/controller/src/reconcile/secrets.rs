//! The Role that lets installers read the Secrets that runtimes name, and no other. This module
//! does no I/O.

use std::collections::BTreeSet;

use k8s_openapi::api::rbac::v1::{PolicyRule, Role};
use shimwright_node_state::fleet;

use crate::settings::Names;
use crate::watch::cluster::Cluster;
use crate::write::request::Write;

/// The prefix of the Secrets in which Helm keeps all of a release's values.
const HELMS: &str = "sh.helm.release.";
/// The chart's own Secrets, which hold the proxy's password.
const CHARTS: [&str; 2] = ["shimwright-builder", "shimwright-installer"];

/// The write that the chart's Role needs, if any.
pub(crate) fn next_write(
    cluster: &Cluster,
    runtimes: &[fleet::Runtime],
    names: &Names,
) -> Option<Write> {
    let role = cluster.secret_roles.values().next()?;
    // The builder's Secret holds the proxy's password, so it is left out under whatever name the
    // settings give it.
    let allowed = needed(cluster, runtimes).into_iter().filter(|name| *name != names.builder);
    let names = Vec::from_iter(allowed.map(str::to_owned));
    // With no Secret to allow the Role gets no rule, since a rule with no `resourceNames` allows
    // every Secret.
    let rule = (!names.is_empty()).then(|| PolicyRule {
        api_groups: Some(vec![String::new()]),
        resources: Some(vec!["secrets".to_owned()]),
        verbs: vec!["get".to_owned()],
        resource_names: Some(names),
        ..PolicyRule::default()
    });
    let is_right = role.rules.iter().flatten().eq(&rule);
    let next = || Role { rules: rule.clone().map(|rule| vec![rule]), ..role.clone() };
    (!is_right).then(|| Write::SecretRole(next().into()))
}

/// The Secrets of every revision that is in use, without those that no node may read. A node may
/// still have to repair an earlier revision, and a new node gets the last one that was proven.
fn needed<'a>(cluster: &'a Cluster, runtimes: &'a [fleet::Runtime]) -> BTreeSet<&'a str> {
    let assigned = cluster.installations.values().flat_map(|found| &found.object.spec.runtimes);
    let asked = runtimes.iter().filter_map(fleet::Runtime::target);
    let proven = runtimes.iter().filter_map(|runtime| Some(&runtime.proven.as_ref()?.hashed));
    let payloads = asked.chain(proven).map(|hashed| &hashed.payload);
    let payloads = payloads.chain(assigned.map(|assignment| &*assignment.payload));
    let is_guarded =
        |name: &str| runtimes.iter().any(|runtime| runtime.guarded_secrets.contains(name));
    let mut names = BTreeSet::<&str>::new();
    names.extend(payloads.flat_map(|payload| payload.secrets()).map(|name| name.as_str()));
    names.retain(|name| !name.starts_with(HELMS) && !CHARTS.contains(name) && !is_guarded(name));
    names
}

#[cfg(test)]
mod tests {
    use kube::runtime::watcher::Event::Apply;
    use serde_json::{Value, json};

    use super::*;

    fn rules_for(specs: &[Value]) -> Value {
        let mut cluster = Cluster::default();
        let role = json!({"metadata": {"name": "r"}, "rules": [{"verbs": ["get"], "resources": ["secrets"]}]});
        cluster.secret_roles.observe(Apply(serde_json::from_value(role).unwrap()));
        let runtime = |spec: &Value| {
            fleet::Runtime::new(
                "a".parse().unwrap(),
                Ok(serde_json::from_value(spec.clone()).unwrap()),
            )
        };
        let names = Names { builder: "acme-builder".to_owned(), ..Names::default() };
        let runtimes = Vec::from_iter(specs.iter().map(runtime));
        let Some(Write::SecretRole(role)) = next_write(&cluster, &runtimes, &names) else {
            panic!()
        };
        cluster.secret_roles.observe(Apply((*role).clone()));
        assert!(next_write(&cluster, &runtimes, &names).is_none());
        json!(role.rules)
    }

    #[test]
    fn installers_get_what_a_runtime_pulls_with_and_never_helms_a_push_login_or_a_signing_key() {
        let artifacts = [
            "pull",
            "push",
            "key",
            "sh.helm.release.v1.shimwright.v1",
            "shimwright-builder",
            "acme-builder",
        ]
        .map(|name| json!({"image": "a:1", "secretRef": name}));
        let mapping = json!({
            "regexp": ".", "image": "m:$(kernel)", "secretRef": "modules", "load": [{"name": "m"}],
            "build": {"dockerfileConfigMap": "m", "pushSecretRef": "push", "signingSecretRef": "key", "nodeSelector": {"a": "b"}},
        });
        let class = json!({"name": "a", "ociRuntime": {"path": "a"}});
        let rules = rules_for(&[
            json!({"artifacts": artifacts, "classes": [class]}),
            json!({"kernelModules": {"mappings": [mapping]}}),
        ]);
        assert_eq!(rules[0]["resourceNames"], json!(["modules", "pull"]));
    }

    #[test]
    fn with_no_secret_named_there_is_no_rule() {
        assert_eq!(rules_for(&[]), Value::Null);
    }
}
