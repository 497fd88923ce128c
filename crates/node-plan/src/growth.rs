//! What follows for an installed runtime when the node comes to meet other `requires` than before.

use shimwright_api::{Payload, Requires};

use crate::eligibility::LeftOut;
use crate::refusal::Refusal;

/// Whether a node's next turn would give it other handlers of an installed payload than it has.
#[derive(Debug, PartialEq, Eq)]
pub enum Growth {
    /// The node now meets the `requires` of a handler that was left out, or its own runc has caught
    /// up with the class that stands in for it.
    Outgrown,
    /// The node would get the same handlers again.
    HasAllItCan,
}

/// Compares the `installed` payload with the handlers that would be `left_out` of it now.
///
/// # Errors
///
/// With [`Refusal::Unmet`], if the node can no longer have a handler that it has.
pub fn growth_of(installed: &Payload, left_out: &[LeftOut]) -> Result<Growth, Refusal> {
    let stand_in = installed.default_handler().filter(|handler| handler.requires.runc.is_some());
    match left_out.iter().find(|left| installed.handler(left.handler.as_str()).is_some()) {
        Some(lost) if stand_in.is_some_and(|handler| handler.name == lost.handler) => {
            Ok(Growth::Outgrown)
        }
        Some(lost) => Err(Refusal::Unmet(lost.to_string())),
        None if left_out.len() < installed.unmet.len() => Ok(Growth::Outgrown),
        None => Ok(Growth::HasAllItCan),
    }
}

/// Whether the payload's default class is left out, and only the node's own runc can be why.
pub fn has_stepped_aside(installed: &Payload) -> bool {
    installed.unmet.iter().any(|left_out| {
        let mut others = left_out.requires.clone();
        let runc = others.runc.take();
        left_out.default && runc.is_some() && others == Requires::default()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A payload whose `list` has the default class `a`.
    fn payload(list: &str, requires: Value) -> Payload {
        let mut fields = json!({});
        fields[list] = json!([{"name": "a", "binary": {"ociRuntime": {"path": "/a"}},
            "default": true, "requires": requires}]);
        serde_json::from_value(fields).unwrap()
    }

    fn left_out() -> [LeftOut; 1] {
        [LeftOut { handler: "a".parse().unwrap(), why: "the node has changed".to_owned() }]
    }

    #[test]
    fn a_node_has_outgrown_a_payload_once_fewer_handlers_are_left_out() {
        let installed = payload("unmet", json!({"anyDevice": ["/dev/kvm"]}));
        assert_eq!(growth_of(&installed, &left_out()).unwrap(), Growth::HasAllItCan);
        assert_eq!(growth_of(&installed, &[]).unwrap(), Growth::Outgrown);
    }

    #[test]
    fn only_a_class_that_stands_in_for_runc_may_be_lost() {
        let stand_in = payload("handlers", json!({"runc": "<1.4.3"}));
        assert_eq!(growth_of(&stand_in, &left_out()).unwrap(), Growth::Outgrown);
        let other = payload("handlers", json!({"anyDevice": ["/dev/kvm"]}));
        assert!(matches!(growth_of(&other, &left_out()), Err(Refusal::Unmet(_))));
    }

    #[test]
    fn a_class_with_a_second_requirement_may_be_left_out_for_that() {
        assert!(has_stepped_aside(&payload("unmet", json!({"runc": "<1.4.3"}))));
        let both = json!({"runc": "<1.4.3", "anyDevice": ["/dev/kvm"]});
        assert!(!has_stepped_aside(&payload("unmet", both)));
    }
}
