//! The loop for one NodeInstallation: tells the state machine what happens, and carries out its
//! commands.

use std::pin::pin;
use std::time::Instant;

use futures::future::OptionFuture;
use kube::ResourceExt;
use kube::api::DynamicObject;
use shimwright_api::Text;
use shimwright_host::{Host, Watch};
use shimwright_node_state::installer::{Assignments, Command, Event, Installer, Job, StoredStatus};

use crate::downloads::Downloads;
use crate::inputs::{Input, Inputs};
use crate::jobs::Runner;
use crate::probes::ClusterProbes;
use crate::rest::rest;

/// Follows `object` until it is gone or replaced, or the process is to end, and returns the input
/// that says which. A job that is under way by then is finished first.
pub(crate) async fn serve(
    object: &DynamicObject,
    mut runner: Runner<'_>,
    inputs: &mut Inputs<'_, impl Future<Output = ()>>,
    boot_id: Text,
    on_rest: &impl Fn(),
) -> Input {
    let status = StoredStatus::decode(&object.data["status"]);
    let mut worker = Worker {
        host: runner.host,
        probes: runner.probes,
        uid: object.uid(),
        generation: object.metadata.generation,
        installer: Installer::new(assignments_of(object), status, boot_id),
        downloads: Downloads::default(),
        next_job: None,
        ending: None,
    };
    worker.handle(Event::Tick);
    loop {
        runner.plugins.retain(|name| worker.installer.has_assignment_for(name));
        runner.plugins.offer(runner.host, &worker.installer.offering());
        if let Some(job) = worker.next_job.take() {
            let mut running = pin!(runner.run(job));
            let outcome = loop {
                tokio::select! {
                    biased;
                    () = worker.listen(inputs) => {}
                    outcome = &mut running => break outcome,
                }
            };
            if worker.probes.take_requested() {
                worker.handle(Event::ProbesRequested);
            }
            worker.handle(Event::Finished(outcome));
        } else if let Some(ending) = worker.ending.take() {
            return ending;
        } else {
            let timer = worker.installer.next_due().map(|due| tokio::time::sleep_until(due.into()));
            let is_idle = worker.downloads.is_empty();
            tokio::select! {
                biased;
                () = worker.listen(inputs) => {}
                Some(()) = OptionFuture::from(runner.drift.as_mut().map(Watch::due)) => {
                    runner.drift = None;
                    worker.handle(Event::MayHaveDrifted);
                }
                Some(()) = OptionFuture::from(timer) => worker.handle(Event::Tick),
                () = rest(runner.host, on_rest), if is_idle => {}
            }
        }
    }
}

struct Worker<'a> {
    host: &'a Host,
    probes: &'a ClusterProbes,
    uid: Option<String>,
    /// The generation of the assignments that the installer has.
    generation: Option<i64>,
    installer: Installer,
    downloads: Downloads,
    next_job: Option<Job>,
    /// The input that has told the worker to stop, once one has.
    ending: Option<Input>,
}

impl Worker<'_> {
    /// Runs the downloads, until one ends or there is an input. The future may be dropped without
    /// losing an event.
    async fn listen(&mut self, inputs: &mut Inputs<'_, impl Future<Output = ()>>) {
        tokio::select! {
            biased;
            input = inputs.next() => self.observe(input),
            event = self.downloads.next() => self.handle(event),
        }
    }

    fn observe(&mut self, input: Input) {
        // The change that is under way needs the answers to its probe requests, also while the
        // process is ending.
        match &input {
            Input::Object(object) => self.probes.observe(Some(object)),
            Input::Gone => self.probes.observe(None),
            Input::Shutdown => {}
        }
        if matches!(self.ending, Some(Input::Shutdown)) {
            return;
        }
        match input {
            Input::Object(object) if self.ending.is_none() && object.uid() == self.uid => {
                if object.metadata.generation != self.generation {
                    self.generation = object.metadata.generation;
                    self.handle(Event::Assignments(assignments_of(&object)));
                }
                if let StoredStatus::Damaged(_) = StoredStatus::decode(&object.data["status"]) {
                    tracing::warn!("the status cannot be read, and is replaced");
                    self.handle(Event::StatusDamaged);
                }
            }
            ending => {
                self.ending = Some(ending);
                self.handle(Event::Stop);
            }
        }
    }

    fn handle(&mut self, event: Event) {
        for command in self.installer.handle(event, Instant::now()) {
            match command {
                Command::Run(job) => self.next_job = Some(job),
                Command::Download(id, download) => {
                    let host = self.host.clone().with_built_images(self.installer.built_images());
                    self.downloads.start(host, id, download);
                }
                Command::Cancel(id) => self.downloads.cancel(id),
                Command::Discard(name) => self.host.discard_download(&name),
            }
        }
    }
}

/// Decodes the object's assignments, and logs each one that this release refuses.
fn assignments_of(object: &DynamicObject) -> Assignments {
    let assignments = Assignments::decode(object.metadata.generation, &object.data["spec"]);
    for refusal in assignments.refusals() {
        tracing::error!(refusal, "an assignment is refused");
    }
    assignments
}
