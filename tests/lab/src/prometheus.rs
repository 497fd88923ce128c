//! Debian's Prometheus, on the lab's network.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::cluster::Lab;
use crate::error::Result;
use crate::files;
use crate::process::Run;
use crate::wait::within;

/// The address is in the lab's own network namespace.
const LISTEN: &str = "127.0.0.1:9090";
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// A running Prometheus, which ends with its lab. Its log is `logs/prometheus.log`.
pub struct Prometheus<'a> {
    lab: &'a Lab,
}

/// One series of a query's answer.
#[derive(Debug, Deserialize)]
pub struct Sample {
    metric: BTreeMap<String, String>,
    /// The time, and the value as text.
    value: (f64, String),
}

impl Lab {
    /// A promtool command. The first call on a machine fetches Prometheus.
    ///
    /// # Errors
    ///
    /// Fails if the download fails.
    pub fn promtool(&self) -> Result<Command> {
        self.cache.fill_for_prometheus()?;
        Ok(Command::new(self.cache.prometheus("promtool")))
    }

    /// Starts Prometheus with a file of rules and no targets. It scrapes, and evaluates the rules,
    /// once in each `interval`. The first call on a machine fetches Prometheus.
    ///
    /// # Errors
    ///
    /// Fails if the download fails, or Prometheus does not answer in time.
    pub fn start_prometheus(&self, rules: &Path, interval: Duration) -> Result<Prometheus<'_>> {
        self.cache.fill_for_prometheus()?;
        let prometheus = Prometheus { lab: self };
        prometheus.set_targets(&[])?;
        let interval = format!("{}ms", interval.as_millis());
        let discovery = json!({"files": [prometheus.file("targets.json")]});
        let config = json!({
            "global": {"scrape_interval": interval, "evaluation_interval": interval},
            "rule_files": [rules],
            "scrape_configs": [{"job_name": "lab", "file_sd_configs": [discovery]}],
        });
        files::write(&prometheus.file("config.json"), config.to_string())?;
        let line = [
            self.cache.prometheus("prometheus"),
            "--config.file".into(),
            prometheus.file("config.json"),
            "--storage.tsdb.path".into(),
            prometheus.file("data"),
            "--web.listen-address".into(),
            LISTEN.into(),
        ];
        self.sandbox.daemon("prometheus", &line)?;
        within(START_TIMEOUT, "Prometheus", || prometheus.query("vector(1)"))?;
        Ok(prometheus)
    }
}

impl Prometheus<'_> {
    /// Replaces what is scraped. Each group has `targets` and `labels`, as in a file of
    /// `file_sd_configs`. Prometheus takes a few seconds to follow.
    ///
    /// # Errors
    ///
    /// Fails if the file cannot be written.
    pub fn set_targets(&self, groups: &[Value]) -> Result {
        files::write(&self.file("targets.json"), serde_json::to_vec(groups)?)
    }

    /// Evaluates a PromQL expression that gives an instant vector.
    ///
    /// # Errors
    ///
    /// Fails if Prometheus does not answer, or refuses the expression.
    pub fn query(&self, expression: &str) -> Result<Vec<Sample>> {
        let mut curl = self.lab.sandbox.on_network("curl");
        curl.args(["--silent", "--show-error", "--fail", "--data-urlencode"]);
        curl.arg(format!("query={expression}")).arg(format!("http://{LISTEN}/api/v1/query"));
        let mut answer: Value = serde_json::from_str(&curl.read()?)?;
        Ok(serde_json::from_value(answer["data"]["result"].take())?)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.lab.dir().join("prometheus").join(name)
    }
}

impl Sample {
    /// A label's value, which is empty if the series lacks the label.
    pub fn label(&self, name: &str) -> &str {
        self.metric.get(name).map_or("", String::as_str)
    }

    /// The series' value, which may be NaN.
    pub fn value(&self) -> f64 {
        self.value.1.parse().unwrap_or(f64::NAN)
    }
}
