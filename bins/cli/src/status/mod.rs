//! `status`: how far rollouts have got, once or live.

mod view;

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::ListParams;
use kube::runtime::watcher;
use kube::{Api, Resource, ResourceExt};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use shimwright_api::{
    Name, NodeInstallation, NodeInstallationStatus, NodeRuntime, NodeRuntimeStatus, Phase,
    PhaseSummary, Unreadable,
};
use tokio::time::{Instant, timeout_at};

pub(crate) use self::view::{Report, State, View};
use crate::args::Format;
use crate::cluster::Cluster;
use crate::error::{Error, Exit};
use crate::output;

/// A NodeRuntime without its spec, which may be one that this release cannot read.
#[derive(Debug, Clone, Resource, Deserialize)]
#[resource(inherit = NodeRuntime)]
pub(crate) struct Runtime {
    pub(crate) metadata: ObjectMeta,
    #[serde(default, deserialize_with = "readable_status")]
    pub(crate) status: Option<NodeRuntimeStatus>,
}

/// A status that this release cannot read counts as none, so that the other runtimes are shown.
fn readable_status<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<NodeRuntimeStatus>, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(from)?).ok())
}

/// A NodeInstallation without its orders.
#[derive(Debug, Clone, Resource, Deserialize)]
#[resource(inherit = NodeInstallation)]
pub(crate) struct Installation {
    pub(crate) metadata: ObjectMeta,
    pub(crate) status: Option<Reports>,
}

/// An installer's status, as far as this release can read it.
#[derive(Debug, Clone, Deserialize)]
#[serde(from = "Value")]
pub(crate) struct Reports {
    pub(crate) readable: NodeInstallationStatus,
    pub(crate) unreadable: Vec<Unreadable>,
}

impl From<Value> for Reports {
    fn from(json: Value) -> Self {
        let (readable, unreadable) = NodeInstallationStatus::read(json);
        Self { readable, unreadable }
    }
}

impl Runtime {
    pub(crate) async fn all(cluster: &Cluster) -> Result<Vec<Self>, Error> {
        cluster.list(Api::all(cluster.client.clone()), ListParams::default(), Some).await
    }

    /// By a list, which tells a missing object from a missing kind.
    pub(crate) async fn get(cluster: &Cluster, name: &Name) -> Result<Self, Error> {
        let one = ListParams::default().fields(&format!("metadata.name={name}"));
        cluster
            .list(Api::all(cluster.client.clone()), one, Some)
            .await?
            .pop()
            .ok_or_else(|| Error::NoRuntime(name.clone()))
    }
}

/// Each failing node's own reason, which is read again only when its phase's summary changes.
#[derive(Default)]
struct Reasons(BTreeMap<(String, Phase), (PhaseSummary, BTreeMap<String, String>)>);

impl Reasons {
    async fn view(&mut self, cluster: &Cluster, runtime: &Runtime) -> Result<View, Error> {
        let (name, mut failures) = (runtime.name_any(), BTreeMap::new());
        let phases = runtime.status.iter().flat_map(|it| &it.phases);
        for summary in phases
            .filter(|it| matches!(it.phase, Phase::FailedToInstall | Phase::FailedToUninstall))
        {
            let key = (name.clone(), summary.phase);
            if self.0.get(&key).is_none_or(|it| it.0 != *summary) {
                self.0.insert(
                    key.clone(),
                    (summary.clone(), read_reasons(cluster, &name, summary).await?),
                );
            }
            failures.insert(summary.phase, self.0[&key].1.clone());
        }
        Ok(View::new(runtime, failures))
    }

    async fn report(
        &mut self,
        cluster: &Cluster,
        runtimes: impl IntoIterator<Item = &Runtime>,
    ) -> Result<Report, Error> {
        let mut report = Report::default();
        for runtime in runtimes {
            report.runtimes.push(self.view(cluster, runtime).await?);
        }
        Ok(report)
    }
}

async fn read_reasons(
    cluster: &Cluster,
    runtime: &str,
    summary: &PhaseSummary,
) -> Result<BTreeMap<String, String>, Error> {
    let api = Api::<Installation>::all(cluster.client.clone());
    let reason = |it: Installation| {
        let mut reports = it.status.iter().flat_map(|status| &status.readable.runtimes);
        let report = reports.find(|it| it.name == runtime && it.phase == summary.phase)?;
        Some((it.name_any(), report.message.as_ref()?.to_string()))
    };
    let found = if usize::try_from(summary.count).is_ok_and(|it| it > summary.nodes.len()) {
        cluster.list(api, ListParams::default(), reason).await
    } else {
        let each =
            futures::future::try_join_all(summary.nodes.iter().map(|it| api.get_opt(it.as_str())));
        each.await
            .map(|it| it.into_iter().flatten().filter_map(reason).collect())
            .map_err(|it| cluster.error(it))
    };
    match found {
        // One who may read only NodeRuntimes still gets the summary's reason.
        Err(Error::Refused(_)) => Ok(BTreeMap::new()),
        found => found.map(BTreeMap::from_iter),
    }
}

async fn current(cluster: &Cluster, name: Option<&Name>) -> Result<Vec<Runtime>, Error> {
    match name {
        Some(name) => Runtime::get(cluster, name).await.map(|it| vec![it]),
        None => Runtime::all(cluster).await,
    }
}

pub(crate) async fn once(
    cluster: &Cluster,
    name: Option<&Name>,
    format: Format,
) -> Result<Exit, Error> {
    let report = Reasons::default().report(cluster, &current(cluster, name).await?).await?;
    output::print(&report, format)?;
    Ok(report.exit())
}

pub(crate) async fn watch(
    cluster: &Cluster,
    name: Option<&Name>,
    timeout: Option<Duration>,
    format: Format,
) -> Result<Exit, Error> {
    let deadline = timeout.and_then(|it| Instant::now().checked_add(it));
    let mut runtimes = BTreeMap::from_iter(
        current(cluster, name).await?.into_iter().map(|it| (it.name_any(), it)),
    );
    let config = name.map_or(watcher::Config::default(), |it| {
        watcher::Config::default().fields(&format!("metadata.name={it}"))
    });
    let mut events =
        pin!(shimwright_lists::watch(Api::<Runtime>::all(cluster.client.clone()), config));
    let (mut reasons, mut screen, mut listed) =
        (Reasons::default(), Screen::default(), BTreeMap::new());
    loop {
        let report = reasons.report(cluster, runtimes.values()).await?;
        let is_over = report.runtimes.iter().all(|it| it.state != State::Progressing);
        if let (Some(name), [], Format::Text) = (name, &report.runtimes[..], format) {
            screen.draw(format!("{name}: removed\n"))?;
            return Ok(Exit::Success);
        }
        screen.show(&report, format, is_over)?;
        if is_over {
            return Ok(report.exit());
        }
        let mut next = match deadline {
            Some(deadline) => timeout_at(deadline, events.next()).await.ok().flatten(),
            None => events.next().await,
        };
        if next.is_none() {
            screen.show(&report, format, true)?;
            output::note("the time is up, and the rollout goes on");
            return Ok(report.exit());
        }
        while let Some(event) = next {
            match event {
                Ok(watcher::Event::Apply(it)) => drop(runtimes.insert(it.name_any(), it)),
                Ok(watcher::Event::Delete(it)) => drop(runtimes.remove(&it.name_any())),
                Ok(watcher::Event::Init) => listed.clear(),
                Ok(watcher::Event::InitApply(it)) => drop(listed.insert(it.name_any(), it)),
                Ok(watcher::Event::InitDone) => runtimes = std::mem::take(&mut listed),
                Err(error) => {
                    output::note(format_args!("the watch broke, and is started again: {error}"));
                    screen = Screen::default();
                }
            }
            next = events.next().now_or_never().flatten();
        }
    }
}

/// A terminal has one picture that changes. A pipe gets a line for each step, and the whole at the end.
#[derive(Default)]
struct Screen {
    shown: String,
    /// The rows that the picture takes, if it can be drawn over.
    rows: usize,
}

impl Screen {
    fn show(&mut self, report: &Report, format: Format, is_last: bool) -> std::io::Result<()> {
        self.draw(match format {
            Format::Text if !is_last && !console::user_attended() => {
                report.runtimes.iter().map(View::line).collect()
            }
            Format::Yaml => format!("---\n{}", output::yaml(report)?),
            _ => output::render(report, format)?,
        })?;
        if format != Format::Text {
            self.rows = 0;
        }
        Ok(())
    }

    fn draw(&mut self, text: String) -> std::io::Result<()> {
        if text == self.shown {
            return Ok(());
        }
        let terminal = console::Term::stdout();
        if terminal.is_term() {
            let (height, width) = terminal.size();
            terminal.clear_last_lines(self.rows.min(usize::from(height).saturating_sub(1)))?;
            self.rows = text
                .lines()
                .map(|it| {
                    console::measure_text_width(it).div_ceil(usize::from(width).max(1)).max(1)
                })
                .sum();
        }
        output::write(&text)?;
        self.shown = text;
        Ok(())
    }
}
