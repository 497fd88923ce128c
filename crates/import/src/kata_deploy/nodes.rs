//! Which nodes get Kata, and how fast.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use shimwright_api::{Budget, Requirement};

use crate::Error;
use crate::source::{Source, segment};

const TERMS: &str =
    "/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";

fn uses_jobs(source: &Source) -> bool {
    source.peek("/deploymentMode") == "job"
}

pub(super) fn selector(source: &mut Source) -> Result<Value, Error> {
    let (mut labels, mut expressions) = (BTreeMap::new(), Vec::new());
    for field in ["/nodeSelector", "/job/nodeSelector"].into_iter().take(if uses_jobs(source) {
        2
    } else {
        1
    }) {
        for key in source.keys(field)? {
            let value = source.text(&format!("{field}/{}", segment(&key)))?;
            labels.insert(key, value.unwrap_or_default());
        }
    }
    // Dropping a condition would put Kata on nodes that were kept free of it.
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
            source.leave("/job", &["nodeSelectorExpressions"], "job.nodes goes before it");
        }
        lists.push("/job/nodeSelectorExpressions".to_owned());
    }
    for path in lists {
        expressions
            .extend(source.take_or_default::<Vec<Requirement>>(&path)?.iter().map(|it| json!(it)));
    }
    Ok(json!({"matchLabels": labels, "matchExpressions": expressions}))
}

pub(super) fn startup_taints(source: &mut Source) -> Result<BTreeSet<String>, Error> {
    let mut keys = BTreeSet::new();
    for path in source.items("/startupTaints")? {
        let taint: String = source.require(&path)?;
        let key =
            taint.split_once(':').inspect(|_| source.note(&path, "is lifted whatever its effect"));
        keys.insert(key.map_or(taint.as_str(), |it| it.0).to_owned());
    }
    Ok(keys)
}

pub(super) fn budget(source: &mut Source) -> Result<Value, Error> {
    let path = if uses_jobs(source) {
        "/job/parallelism"
    } else {
        "/updateStrategy/rollingUpdate/maxUnavailable"
    };
    source.take::<Budget>(path).map(|it| json!(it))
}
