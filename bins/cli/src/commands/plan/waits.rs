//! The part of `plan` that says what a rollout would wait for: a window, canaries, an approval and
//! pods.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use console::style;
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use shimwright_node_state::fleet::SteeringForecast;

use crate::output::{nodes, some_of, write_row};

/// How many held nodes get a line of their own.
const SHOWN_NODES: usize = 10;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Waits {
    next_window: Option<Timestamp>,
    /// `next_window` by the window's own clock.
    #[serde(skip)]
    opening: Option<String>,
    canaries: Option<Vec<String>>,
    needs_approval: bool,
    /// By node, the pods that hold it. `None` if the pods may not be listed.
    held_for_pods: Option<BTreeMap<String, BTreeSet<String>>>,
}

impl Waits {
    /// Gives `None` if the rollout would wait for none of these.
    pub(super) fn of(forecast: SteeringForecast) -> Option<Self> {
        if forecast == SteeringForecast::default() {
            return None;
        }
        Some(Self {
            next_window: forecast.next_window.as_ref().map(|opening| opening.time),
            opening: forecast.next_window.map(|opening| opening.to_string()),
            canaries: forecast.canaries,
            needs_approval: forecast.needs_approval,
            held_for_pods: (!forecast.are_pods_unknown).then_some(forecast.held),
        })
    }
}

impl fmt::Display for Waits {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |label: &str, text: &str| write_row(out, style(label).yellow(), text);
        if let Some(opening) = &self.opening {
            line("window", &format!("none is open; the next opens {opening}"))?;
        }
        match &self.canaries {
            Some(names) if names.is_empty() => {
                line("canaries", "rollout.canary selects no node that is Ready and eligible")?;
            }
            Some(names) => line("canaries", &some_of(names, names.len()))?,
            None => {}
        }
        if self.needs_approval {
            line("approval", "nodes that are no canaries wait for `shimwright promote`")?;
        }
        let Some(held) = &self.held_for_pods else {
            return line("held", "not known, since you may not list the pods of every namespace");
        };
        for (node, pods) in held.iter().take(SHOWN_NODES) {
            line("held", &format!("{node}, for {}", some_of(pods, pods.len())))?;
        }
        match held.len().saturating_sub(SHOWN_NODES) {
            0 => Ok(()),
            more => line("held", &format!("and {} more; `-o json` has them all", nodes(more))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rollout_with_no_steering_shows_no_waits() {
        assert!(Waits::of(SteeringForecast::default()).is_none());
    }

    #[test]
    fn each_wait_has_a_line() {
        let mut forecast = SteeringForecast::default();
        forecast.canaries = Some(vec!["a".to_owned(), "b".to_owned()]);
        forecast.needs_approval = true;
        forecast.held.insert("c".to_owned(), ["ml/train".to_owned()].into());
        console::set_colors_enabled(false);
        let text = Waits::of(forecast).unwrap().to_string();
        assert_eq!(
            Vec::from_iter(text.lines()),
            [
                "  canaries    a, b",
                "  approval    nodes that are no canaries wait for `shimwright promote`",
                "  held        c, for ml/train",
            ]
        );
    }
}
