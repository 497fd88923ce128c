//! Which nodes get Kata, and how fast.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use shimwright_api::{Budget, Requirement, pointer};

use crate::error::Error;
use crate::source::Source;

const TERMS: &str =
    "/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";

fn uses_jobs(source: &Source) -> bool {
    source.peek("/deploymentMode") == "job"
}

pub(super) fn selector(source: &mut Source) -> Result<Value, Error> {
    // The mode says which fields choose the nodes, so a mistyped one would put Kata on too many.
    if let Some(mode) = source.peek("/deploymentMode").as_str()
        && !["", "daemonset", "job"].contains(&mode)
    {
        let cause = format!("{mode:?} is neither daemonset nor job");
        return Err(source.error("/deploymentMode", cause));
    }
    let mut labels = BTreeMap::new();
    let mut expressions = Vec::new();
    let mut label_fields = vec!["/nodeSelector"];
    if uses_jobs(source) {
        label_fields.push("/job/nodeSelector");
    }
    for field in label_fields {
        for key in source.keys(field)? {
            let path = format!("{field}/{}", pointer::escape(&key));
            let value = source.text(&path)?.unwrap_or_default();
            if labels.insert(key, value.clone()).is_some_and(|earlier| earlier != value) {
                source.note(&path, "takes the place of the same label in nodeSelector");
            }
        }
    }
    // An affinity that a selector cannot express is an error, because dropping it would put Kata on
    // nodes that were kept free of it.
    let terms = source.items(TERMS)?;
    if terms.len() > 1 || !source.peek(&format!("{TERMS}/0/matchFields")).is_null() {
        return Err(source.error(
            TERMS,
            "a NodeRuntime has one selector of labels; label those nodes, and use nodeSelector",
        ));
    }
    let mut lists = vec![format!("{TERMS}/0/matchExpressions")];
    if uses_jobs(source) {
        let names: Vec<String> = source.take_or_default("/job/nodes")?;
        if !names.is_empty() {
            source.note("/job/nodes", "selects by the label kubernetes.io/hostname now, which on some clouds is not the node's name");
            expressions
                .push(json!({"key": "kubernetes.io/hostname", "operator": "In", "values": names}));
            source.leave("/job", &["nodeSelectorExpressions"], "job.nodes overrides it");
        }
        lists.push("/job/nodeSelectorExpressions".to_owned());
    }
    for path in lists {
        expressions.extend(
            source
                .take_or_default::<Vec<Requirement>>(&path)?
                .iter()
                .map(|requirement| json!(requirement)),
        );
    }
    Ok(json!({"matchLabels": labels, "matchExpressions": expressions}))
}

pub(super) fn startup_taints(source: &mut Source) -> Result<BTreeSet<String>, Error> {
    let mut keys = BTreeSet::new();
    for path in source.items("/startupTaints")? {
        let taint: String = source.require(&path)?;
        if let Some((key, _effect)) = taint.split_once(':') {
            source.note(&path, "is lifted whatever its effect");
            keys.insert(key.to_owned());
        } else {
            keys.insert(taint);
        }
    }
    Ok(keys)
}

pub(super) fn budget(source: &mut Source) -> Result<Value, Error> {
    let path = if uses_jobs(source) {
        "/job/parallelism"
    } else {
        "/updateStrategy/rollingUpdate/maxUnavailable"
    };
    source.take::<Budget>(path).map(|budget| json!(budget))
}
