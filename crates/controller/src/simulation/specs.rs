//! The specs that a history's user writes.

use fastrand::Rng;
use serde_json::{Value, json};
use shimwright_api::{Approval, Binary, NodeRuntimeSpec, Payload, Pin};

pub(super) const TIMEOUT_SECONDS: i64 = 600;

/// What installing a payload does, which the path of its binary says.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Release {
    Good,
    Newer,
    /// The payload fails its proof everywhere.
    Broken,
    /// The payload takes its node off the network.
    Fatal,
}

impl Release {
    const ALL: [Self; 4] = [Self::Good, Self::Newer, Self::Broken, Self::Fatal];

    fn path(self) -> String {
        format!("/{self:?}").to_lowercase()
    }

    pub(super) fn of(payload: &Payload) -> Self {
        let Binary::OciRuntime(runtime) = &payload.handlers[0].binary else { unreachable!() };
        Self::ALL.into_iter().find(|release| runtime.path == &*release.path()).unwrap()
    }
}

/// Which specs may be written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Choice {
    Any,
    /// Only those whose rollout must end. `has_east` says whether a selector would match a node.
    Sound {
        has_east: bool,
    },
}

/// What stays the same about one runtime throughout a history.
pub(super) struct Policy {
    pub(super) name: &'static str,
    /// What `maxUnavailable` comes to, at the most nodes that a history has.
    pub(super) budget: usize,
    rollout: Value,
    removal: Value,
    pub(super) steering: Steering,
}

/// The minutes of the first day at which a runtime's windows open and close. The last stays open,
/// so that every history can end.
const WINDOWS: [(i64, i64); 4] = [(0, 2), (8, 12), (18, 22), (28, 24 * 60)];

/// Which of `windows`, `canary` and `holdForPods` a runtime has.
#[derive(Clone, Copy, Default)]
pub(super) struct Steering {
    has_windows: bool,
    /// The approval of the canaries, which are the nodes of the zone `west`.
    pub(super) canary: Option<Approval>,
    pub(super) holds_for_pods: bool,
}

impl Steering {
    pub(super) fn random(rng: &mut Rng) -> Self {
        let approvals = [None, None, Some(Approval::Automatic), Some(Approval::Manual)];
        Self {
            has_windows: rng.bool(),
            canary: rng.choice(approvals).unwrap(),
            holds_for_pods: rng.bool(),
        }
    }

    pub(super) fn is_open(self, second: i64) -> bool {
        let minute = second / 60 % (24 * 60);
        !self.has_windows || WINDOWS.iter().any(|(start, end)| (*start..*end).contains(&minute))
    }

    /// Several revisions share each `version`.
    fn add_to(self, spec: &mut Value, version: &str) {
        if self.has_windows {
            let time = |minute: i64| format!("{:02}:{:02}", minute / 60, minute % 60);
            spec["rollout"]["windows"] = Value::from_iter(
                WINDOWS.map(|(start, end)| json!({"start": time(start), "end": time(end)})),
            );
        }
        if let Some(approval) = self.canary {
            spec["version"] = json!(version);
            spec["rollout"]["canary"] =
                json!({"nodeSelector": {"matchLabels": {"zone": "west"}}, "approval": approval});
        }
        if self.holds_for_pods {
            spec["rollout"]["holdForPods"] = json!({"matchLabels": {"job": "training"}});
        }
    }
}

impl Policy {
    pub(super) fn random(name: &'static str, rng: &mut Rng) -> Self {
        let (max_unavailable, budget) =
            rng.choice([(json!(1), 1), (json!(1), 1), (json!(2), 2), (json!("40%"), 2)]).unwrap();
        let rollout = json!({
            "maxUnavailable": max_unavailable,
            "maxFailures": rng.u8(1..=2),
            "minReadySeconds": rng.choice([0, 0, 20]),
            "topologyKey": rng.choice(["", "", "zone"]),
            "drain": rng.choice(["Never", "Never", "RuntimePods", "Node"]),
        });
        let removal = json!({"pods": rng.choice(["Wait", "Evict"]), "timeout": "2m"});
        Self { name, budget, rollout, removal, steering: Steering::default() }
    }

    /// The key of the label that the runtime's `nodeLabels` set.
    pub(super) fn node_label(&self) -> String {
        format!("example.com/{}", self.name)
    }

    pub(super) fn spec(&self, rng: &mut Rng, choice: Choice) -> NodeRuntimeSpec {
        let sound = [Release::Good, Release::Newer];
        let is_risky = choice == Choice::Any && rng.u8(..3) == 0;
        let release = rng.choice(if is_risky { [Release::Broken, Release::Fatal] } else { sound });
        let path = release.unwrap().path();
        let class = |number| json!({"name": format!("{}{number}", self.name), "ociRuntime": {"path": path}});
        let mut spec = json!({
            "version": &path[1..],
            "classes": Vec::from_iter((0..rng.u8(1..=2)).map(class)),
            "rollout": self.rollout,
            "removal": self.removal,
            "scheduling": {"nodeLabels": {self.node_label(): "true"}},
        });
        spec["rollout"]["paused"] = json!(choice == Choice::Any && rng.u8(..8) == 0);
        let may_select = choice != Choice::Sound { has_east: false };
        let east = json!({"matchLabels": {"zone": "east"}});
        if may_select && rng.u8(..4) == 0 {
            spec["nodeSelector"] = east.clone();
        }
        if rng.u8(..4) == 0 {
            spec["artifacts"] = json!([{"image": format!("payload:{}", &path[1..])}]);
        }
        if may_select
            && rng.bool()
            && let Some(second) = spec["classes"].get_mut(1)
        {
            second["nodeSelector"] = east;
        }
        self.steering.add_to(&mut spec, &path[1..]);
        serde_json::from_value(spec).unwrap()
    }
}

/// Resolves a payload's tags for one node. Each node gets another digest, as if the tags moved all
/// the time.
pub(super) fn resolve(payload: &Payload, node: &str) -> Vec<Pin> {
    let digest = format!("sha256:{:064}", node.bytes().map(u64::from).sum::<u64>());
    let pin = |image| Pin::new(image, digest.parse().unwrap());
    payload.unpinned().cloned().map(pin).chain(payload.pins()).collect()
}
