//! A real Prometheus, set up from the chart's objects as the Prometheus Operator would do it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use shimwright_lab::{NAMESPACE, Prometheus, Run, Sample, within};

use crate::scene::Scene;
use crate::{Result, expect};

/// Every duration of the rules, and the scrape interval, is divided by this.
const SPEED_UP: u32 = 30;
/// The Prometheus Operator's default.
const SCRAPE_INTERVAL: Duration = Duration::from_secs(30);
/// The slowest alert fires about a minute after its cause.
const PATIENCE: Duration = Duration::from_secs(180);

/// The chart's objects for monitoring.
pub(super) struct Rendered {
    pod_monitor: Value,
    /// The PrometheusRule's spec, which has the form of a rule file.
    rules: Value,
    pub(super) dashboard: Value,
}

pub(super) struct Monitor<'a> {
    scene: &'a Scene<'a>,
    pod_monitor: &'a Value,
    prometheus: Prometheus<'a>,
    /// The alerts that were seen to fire.
    fired: RefCell<BTreeSet<String>>,
    /// The alerts that were seen to fire, and then to clear.
    cleared: RefCell<BTreeSet<String>>,
}

/// The items of a JSON list. Anything else has none.
pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(super) fn text(value: &Value) -> Result<&str> {
    value.as_str().ok_or_else(|| format!("{value} is not a string").into())
}

impl Rendered {
    pub(super) fn of(scene: &Scene<'_>) -> Result<Self> {
        let mut helm = scene.lab.helm(&["template", "shimwright", "--namespace", NAMESPACE]);
        helm.arg(&scene.product.chart).arg("--show-only=templates/monitoring.yaml");
        helm.arg("--set=metrics.podMonitor=true,metrics.alerts=true,metrics.dashboard=true");
        let objects: Vec<Value> = serde_saphyr::from_multiple(&helm.read()?)?;
        let of_kind = |kind: &str| {
            let found = objects.iter().find(|object| object["kind"] == kind);
            found.ok_or_else(|| format!("the chart has no {kind}"))
        };
        let dashboard = text(&of_kind("ConfigMap")?["data"]["shimwright.json"])?;
        Ok(Self {
            pod_monitor: of_kind("PodMonitor")?.clone(),
            rules: of_kind("PrometheusRule")?["spec"].clone(),
            dashboard: serde_json::from_str(dashboard)?,
        })
    }

    pub(super) fn alerts(&self) -> impl Iterator<Item = &Value> {
        items(&self.rules["groups"]).flat_map(|group| items(&group["rules"]))
    }

    /// Has promtool check the rules as they are, and run them through `histories.yaml`.
    pub(super) fn check_true_durations(&self, scene: &Scene<'_>) -> Result {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("rules.json"), self.rules.to_string())?;
        std::fs::write(folder.path().join("histories.yaml"), include_str!("histories.yaml"))?;
        for args in [["check", "rules", "rules.json"], ["test", "rules", "histories.yaml"]] {
            scene.lab.promtool()?.args(args).current_dir(folder.path()).run()?;
        }
        Ok(())
    }

    /// The rules, with each `for`, range and subquery step shortened, and nothing else changed.
    fn shortened_rules(&self) -> Result<Value> {
        let mut rules = self.rules.clone();
        for group in rules["groups"].as_array_mut().into_iter().flatten() {
            for rule in group["rules"].as_array_mut().into_iter().flatten() {
                let wait = shortened(text(&rule["for"])?)?;
                let expression = with_shortened_ranges(text(&rule["expr"])?)?;
                rule["for"] = json!(wait);
                rule["expr"] = json!(expression);
            }
        }
        Ok(rules)
    }
}

/// Shortens a duration such as `5m`.
fn shortened(duration: &str) -> Result<String> {
    for (unit, seconds) in [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)] {
        if let Some(count) = duration.strip_suffix(unit) {
            let length = Duration::from_secs(count.parse::<u64>()? * seconds);
            return Ok(format!("{}ms", (length / SPEED_UP).as_millis()));
        }
    }
    Err(format!("{duration:?} is not a duration").into())
}

/// Shortens the durations in each `[range]` and `[range:step]` of an expression.
fn with_shortened_ranges(expression: &str) -> Result<String> {
    let mut parts = expression.split('[');
    let mut result = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (durations, rest) = part.split_once(']').ok_or("a range has no end")?;
        let durations = durations.split(':').map(shortened).collect::<Result<Vec<_>>>()?;
        result += &format!("[{}]{rest}", durations.join(":"));
    }
    Ok(result)
}

impl<'a> Monitor<'a> {
    pub(super) fn start(scene: &'a Scene<'a>, chart: &'a Rendered) -> Result<Self> {
        let rules = scene.lab.dir().join("shortened-rules.json");
        std::fs::write(&rules, chart.shortened_rules()?.to_string())?;
        Ok(Self {
            scene,
            pod_monitor: &chart.pod_monitor,
            prometheus: scene.lab.start_prometheus(&rules, SCRAPE_INTERVAL / SPEED_UP)?,
            fired: RefCell::default(),
            cleared: RefCell::default(),
        })
    }

    /// Has Prometheus scrape the pods that the PodMonitor selects now, with the labels that the
    /// Prometheus Operator gives such targets.
    fn discover(&self) -> Result {
        let Value::Object(selector) = &self.pod_monitor["spec"]["selector"]["matchLabels"] else {
            return Err("the PodMonitor has no matchLabels".into());
        };
        let namespace = text(&self.pod_monitor["metadata"]["namespace"])?;
        let job = format!("{namespace}/{}", text(&self.pod_monitor["metadata"]["name"])?);
        let endpoint = &self.pod_monitor["spec"]["podMetricsEndpoints"][0]["port"];
        let pods = self.scene.lab.read(&format!("/api/v1/namespaces/{namespace}/pods"))?;
        let mut groups = Vec::new();
        for pod in items(&pods["items"]) {
            let is_selected =
                selector.iter().all(|(key, value)| pod["metadata"]["labels"][key] == *value);
            let has_ended = matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
            let Some(address) = pod["status"]["podIP"].as_str() else { continue };
            if !is_selected || has_ended {
                continue;
            }
            for container in items(&pod["spec"]["containers"]) {
                for port in items(&container["ports"]).filter(|port| port["name"] == *endpoint) {
                    let target = format!("{address}:{}", port["containerPort"]);
                    let labels = json!({
                        "job": job, "namespace": namespace, "pod": pod["metadata"]["name"],
                        "container": container["name"], "endpoint": endpoint,
                    });
                    groups.push(json!({"targets": [target], "labels": labels}));
                }
            }
        }
        Ok(self.prometheus.set_targets(&groups)?)
    }

    pub(super) fn query(&self, expression: &str) -> Result<Vec<Sample>> {
        Ok(self.prometheus.query(expression)?)
    }

    /// Waits until a query's answer satisfies `holds`, and follows the operator's pods meanwhile.
    pub(super) fn wait_until(&self, expression: &str, holds: impl Fn(&[Sample]) -> bool) -> Result {
        Ok(within(PATIENCE, expression, || -> Result {
            self.discover()?;
            let answer = self.query(expression)?;
            expect(holds(&answer), format!("{answer:?}"))
        })?)
    }

    /// Waits until a query has an answer.
    pub(super) fn wait_for(&self, expression: &str) -> Result {
        self.wait_until(expression, |answer| !answer.is_empty())
    }

    pub(super) fn wait_until_firing(&self, alert: &str) -> Result {
        self.wait_until_firing_while(alert, || Ok(()))
    }

    /// Waits until an alert fires, and calls `meanwhile` at each look.
    pub(super) fn wait_until_firing_while(
        &self,
        alert: &str,
        meanwhile: impl Fn() -> Result,
    ) -> Result {
        let firing = format!(r#"ALERTS{{alertname="{alert}", alertstate="firing"}}"#);
        self.wait_until(&firing, |answer| meanwhile().is_ok() && !answer.is_empty())?;
        self.fired.borrow_mut().insert(alert.to_owned());
        Ok(())
    }

    /// Waits until an alert that has fired is neither firing nor pending. A leader must be scraped
    /// then, or the alert might only have lost its series.
    pub(super) fn wait_until_clear(&self, alert: &str) -> Result {
        assert!(self.fired.borrow().contains(alert), "{alert} has not fired");
        let alerts = format!(r#"ALERTS{{alertname="{alert}"}}"#);
        self.wait_for(&format!("max(shimwright_leader) == 1 unless on () {alerts}"))?;
        self.cleared.borrow_mut().insert(alert.to_owned());
        Ok(())
    }

    /// The alerts that were seen to fire, and then to clear.
    pub(super) fn cleared(&self) -> BTreeSet<String> {
        self.cleared.borrow().clone()
    }

    /// Fails if an alert has fired that the test has not waited for so far.
    pub(super) fn assert_no_other_has_fired(&self) -> Result {
        for alert in self.query(r#"last_over_time(ALERTS{alertstate="firing"}[1h])"#)? {
            let is_expected = self.fired.borrow().contains(alert.label("alertname"));
            assert!(is_expected, "this fired with no cause: {alert:?}");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_durations_of_an_expression_are_shortened() {
        let expression = r#"avg_over_time(a{b="5m"}[5m:30s]) < 0.5 and c[1d]"#;
        assert_eq!(
            with_shortened_ranges(expression).unwrap(),
            r#"avg_over_time(a{b="5m"}[10000ms:1000ms]) < 0.5 and c[2880000ms]"#
        );
    }
}
