//! The specs that a history's user writes.

use fastrand::Rng;
use serde_json::{Value, json};
use shimwright_api::{Binary, NodeRuntimeSpec, Payload, Pin};

pub(crate) const TIMEOUT_SECONDS: i64 = 600;
/// The release that fails its proof everywhere.
const BROKEN: u8 = 3;

/// What stays the same about one runtime throughout a history.
pub(crate) struct Policy {
    pub(crate) name: &'static str,
    /// At the most nodes that a history has.
    pub(crate) budget: usize,
    rollout: Value,
    removal: Value,
}

impl Policy {
    pub(crate) fn random(name: &'static str, rng: &mut Rng) -> Self {
        let (max_unavailable, budget) =
            rng.choice([(json!(1), 1), (json!(1), 1), (json!(2), 2), (json!("40%"), 2)]).unwrap();
        let rollout = json!({
            "maxUnavailable": max_unavailable,
            "maxFailures": rng.u8(1..=2),
            "minReadySeconds": rng.choice([0, 0, 20]),
            "topologyKey": rng.choice(["", "", "zone"]),
            "drain": rng.choice(["Never", "Never", "RuntimePods", "Node"]),
        });
        Self {
            name,
            budget,
            rollout,
            removal: json!({"pods": rng.choice(["Wait", "Evict"]), "timeout": "2m"}),
        }
    }

    /// `is_sound` rules out what is meant to stop a rollout.
    pub(crate) fn spec(&self, rng: &mut Rng, is_sound: bool) -> NodeRuntimeSpec {
        let release = rng.u8(1..=BROKEN - u8::from(is_sound));
        let class =
            |name: String| json!({"name": name, "ociRuntime": {"path": format!("/{release}")}});
        let classes = (0..rng.u8(1..=2)).map(|it| class(format!("{}{it}", self.name)));
        let mut spec = json!({"classes": classes.collect::<Vec<_>>(), "rollout": self.rollout, "removal": self.removal});
        spec["rollout"]["paused"] = json!(!is_sound && rng.u8(..8) == 0);
        if rng.u8(..4) == 0 {
            spec["nodeSelector"] = json!({"matchLabels": {"zone": "east"}});
        }
        if rng.u8(..4) == 0 {
            spec["artifacts"] = json!([{"image": format!("payload:{release}")}]);
        }
        if let Some(second) = spec["classes"].get_mut(1).filter(|_| rng.bool()) {
            second["nodeSelector"] = json!({"matchLabels": {"zone": "east"}});
        }
        serde_json::from_value(spec).unwrap()
    }
}

pub(crate) fn is_broken(payload: &Payload) -> bool {
    let broken = format!("/{BROKEN}");
    payload
        .handlers
        .iter()
        .any(|it| matches!(&it.binary, Binary::OciRuntime(it) if it.path == &*broken))
}

/// Tags move all the time, so that each node is told another digest.
pub(crate) fn resolve(payload: &Payload, node: &str) -> Vec<Pin> {
    let digest =
        || format!("sha256:{:064}", node.bytes().map(u64::from).sum::<u64>()).parse().unwrap();
    payload.unpinned().map(|it| Pin::new(it.clone(), digest())).collect()
}
