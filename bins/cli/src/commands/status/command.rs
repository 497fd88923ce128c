//! Reads or watches NodeRuntimes, and prints their reports.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use kube::runtime::watcher;
use kube::{Api, ResourceExt};
use shimwright_api::Name;
use tokio::time::{Instant, timeout_at};

use crate::args::Format;
use crate::cluster::Cluster;
use crate::cluster::objects::Runtime;
use crate::commands::status::reasons::ReasonCache;
use crate::commands::status::screen::Screen;
use crate::commands::status::view::State;
use crate::error::{Error, Exit};
use crate::output;

async fn current(cluster: &Cluster, name: Option<&Name>) -> Result<Vec<Runtime>, Error> {
    match name {
        Some(name) => Runtime::get(cluster, name).await.map(|runtime| vec![runtime]),
        None => Runtime::all(cluster).await,
    }
}

pub(crate) async fn once(
    cluster: &Cluster,
    name: Option<&Name>,
    format: Format,
) -> Result<Exit, Error> {
    let report = ReasonCache::default().report(cluster, &current(cluster, name).await?).await?;
    output::print(&report, format)?;
    Ok(report.exit())
}

pub(crate) async fn watch(
    cluster: &Cluster,
    name: Option<&Name>,
    timeout: Option<Duration>,
    format: Format,
) -> Result<Exit, Error> {
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let mut runtimes = BTreeMap::from_iter(
        current(cluster, name).await?.into_iter().map(|runtime| (runtime.name_any(), runtime)),
    );
    let config = name.map_or(watcher::Config::default(), |name| {
        watcher::Config::default().fields(&format!("metadata.name={name}"))
    });
    let mut events =
        pin!(shimwright_lists::watch(Api::<Runtime>::all(cluster.client.clone()), config));
    let mut reasons = ReasonCache::default();
    let mut screen = Screen::default();
    // A watch starts with a new list of every object. That list is gathered here, and replaces
    // `runtimes` once it is complete.
    let mut listed = BTreeMap::new();
    loop {
        let report = reasons.report(cluster, runtimes.values()).await?;
        let is_over = report.runtimes.iter().all(|view| view.state != State::Progressing);
        if let Some(name) = name
            && report.runtimes.is_empty()
            && format == Format::Text
        {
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
        // Take in every event that has already come, so that a burst is drawn once.
        while let Some(event) = next {
            match event {
                Ok(watcher::Event::Apply(runtime)) => {
                    drop(runtimes.insert(runtime.name_any(), runtime))
                }
                Ok(watcher::Event::Delete(runtime)) => drop(runtimes.remove(&runtime.name_any())),
                Ok(watcher::Event::Init) => listed.clear(),
                Ok(watcher::Event::InitApply(runtime)) => {
                    drop(listed.insert(runtime.name_any(), runtime))
                }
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
