//! Carries out the tasks that the ledger says are due, and reports.

use std::time::{Duration, Instant};

use futures::future::OptionFuture;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use shimwright_api::{
    Assignment, Message, NodeInstallation, NodeInstallationStatus, Reason, State, Text,
};
use shimwright_host::{Change, DevicePlugins, Error, Host, LeftOut, Restart, Watch};
use shimwright_node_state::installer::{Ledger, Remains, Task};

const REPORT_TIMEOUT: Duration = Duration::from_secs(10);
const REPORT_RETRY: Duration = Duration::from_secs(2);

pub(crate) struct Worker<'a> {
    api: &'a Api<NodeInstallation>,
    host: &'a Host,
    object: NodeInstallation,
    ledger: Ledger,
    /// What the API server has. The watch may still be showing an older one.
    reported: Option<NodeInstallationStatus>,
    report_again: Option<Instant>,
    is_held_up: bool,
    /// `None` while the node serves nothing, or is due to be inspected.
    watch: Option<Watch>,
    plugins: DevicePlugins,
}

impl<'a> Worker<'a> {
    pub(crate) fn new(
        api: &'a Api<NodeInstallation>,
        host: &'a Host,
        object: NodeInstallation,
        boot_id: Text,
    ) -> Self {
        let reported = object.status.clone();
        Self {
            api,
            host,
            object,
            ledger: Ledger::new(reported.clone(), boot_id),
            reported,
            report_again: None,
            is_held_up: false,
            watch: None,
            plugins: DevicePlugins::default(),
        }
    }

    /// Whether this is still the same object, and not a new one of the same name.
    pub(crate) fn serves(&self, object: &NodeInstallation) -> bool {
        self.object.uid() == object.uid()
    }

    pub(crate) fn with_orders(self, object: NodeInstallation) -> Self {
        Self { object, ..self }
    }

    /// Ends when a retry is due, or the node may have drifted.
    pub(crate) async fn due(&mut self) {
        // A turn that could not be reported holds up all else.
        let next = self.report_again.filter(|_| self.is_held_up).or(self
            .ledger
            .next_due()
            .into_iter()
            .chain(self.report_again)
            .min());
        tokio::select! {
            Some(()) = OptionFuture::from(next.map(|it| tokio::time::sleep_until(it.into()))) => {}
            Some(()) = OptionFuture::from(self.watch.as_mut().map(Watch::due)) => self.watch = None,
            else => std::future::pending().await,
        }
    }

    pub(crate) async fn step(&mut self) {
        let (spec, earlier) = (self.object.spec.clone(), self.ledger.clone());
        let due = self.ledger.begin(&spec, Instant::now());
        let of_kind =
            |kind| due.iter().filter(move |(task, _)| *task == kind).map(|(_, orders)| *orders);
        // The operator may take back a turn that has not begun, so it must know before we do begin.
        self.is_held_up = of_kind(Task::Start).chain(of_kind(Task::Fetch)).next().is_some()
            && !self.report().await;
        if self.is_held_up {
            self.ledger = earlier;
            return;
        }
        let mut to_apply = Vec::new();
        for orders in of_kind(Task::Start).chain(of_kind(Task::Reapply)) {
            match self.make_way(orders).await {
                Ok(()) => to_apply.push(orders),
                Err(error) => self.fail(orders, &error).await,
            }
        }
        if !to_apply.is_empty() {
            self.apply(&to_apply).await;
        }
        for orders in of_kind(Task::Fetch) {
            match self.host.fetch(&change(orders)).await {
                Ok(images) => self.ledger.fetched(orders, images, Instant::now()),
                Err(error) => self.fail(orders, &error).await,
            }
        }
        for orders in of_kind(Task::CheckRequirements) {
            match self.host.ensure_eligible(&orders.name, &orders.payload).await {
                Ok(()) => self.ledger.unblocked(orders),
                Err(_) => self.ledger.still_ineligible(orders, Instant::now()),
            }
        }
        for orders in of_kind(Task::Repair) {
            if let Err(error) = self.host.repair(&orders.name, Restart::Allowed).await {
                tracing::error!(runtime = orders.name.as_str(), %error, "cannot repair");
                self.ledger.repair_failed(orders, error.reason());
            }
        }
        for orders in of_kind(Task::Repair).chain(of_kind(Task::Verify)) {
            self.verify(orders).await;
        }
        for orders in of_kind(Task::CheckPods) {
            let result = self.host.ensure_no_pods_block(&change(orders)).await;
            // Any other failure is met again, and reported, in the turn.
            if !result.is_err_and(|error| self.waits_for_pods(orders, &error)) {
                self.ledger.unblocked(orders);
            }
        }
        self.ledger.acknowledge(&spec, self.object.metadata.generation);
        self.plugins.retain(|name| spec.runtime(name).is_some());
        self.plugins.offer(self.host, &self.ledger.offering());
        self.report().await;
        // After the report, so that no rollout waits for it.
        if self.watch.is_none() || due.iter().any(|(task, _)| *task != Task::CheckPods) {
            self.inspect().await;
            self.plugins.offer(self.host, &self.ledger.offering());
            self.report().await;
        }
    }

    /// Withdraws a resource that no pod may hold during the change, but not for a mere download.
    async fn make_way(&mut self, orders: &Assignment) -> Result<(), Error> {
        let change = change(orders);
        if self.host.needs_resource_withdrawn(&change) {
            self.host.fetch(&change).await?;
            self.plugins.withdraw(&orders.name);
        }
        Ok(())
    }

    /// Notes an error that says that pods are in the way, and says whether it was one.
    fn waits_for_pods(&mut self, orders: &Assignment, error: &Error) -> bool {
        let (message, now) = (Message::clipped(error), Instant::now());
        match error {
            Error::PodsRunning { handlers, .. } => {
                self.ledger.blocked(orders, handlers, message, now)
            }
            Error::ResourceInUse { resource, .. } => {
                self.ledger.blocked_by_resource(orders, resource, message, now)
            }
            _ => return false,
        }
        true
    }

    async fn inspect(&mut self) {
        let serving = self.ledger.serving();
        self.watch = None;
        if serving.is_empty() {
            return;
        }
        match self.host.inspect(&serving).await {
            Err(error) => {
                tracing::warn!(%error, "cannot inspect the node");
                self.watch = Some(Watch::soon());
            }
            Ok(inspection) => {
                for orders in &self.object.spec.runtimes {
                    if inspection.outgrown.contains(&orders.name) {
                        self.ledger.outgrown(orders);
                    }
                    let Some(how) = inspection.drifted.get(&orders.name) else { continue };
                    tracing::warn!(runtime = orders.name.as_str(), how, "drifted");
                    self.ledger.drifted(orders, how, Instant::now());
                }
                self.watch = Some(inspection.watch);
            }
        }
    }

    async fn apply(&mut self, batch: &[&Assignment]) {
        let results = self.host.apply(&batch.iter().copied().map(change).collect::<Vec<_>>()).await;
        for (index, orders) in batch.iter().enumerate() {
            let runtime = orders.name.as_str();
            match results.as_ref().and_then(|each| each[index].as_ref()) {
                Ok(outcome) => {
                    tracing::info!(runtime, revision = %orders.revision, action = ?outcome.action, outcome.restarted, "done");
                    self.ledger.succeeded(orders, Instant::now());
                    if !outcome.left_out.is_empty() {
                        let handlers: Vec<_> =
                            outcome.left_out.iter().map(|it| it.handler.clone()).collect();
                        self.ledger.left_out(
                            orders,
                            &handlers,
                            Message::clipped(LeftOut::describe(&outcome.left_out)),
                        );
                    }
                }
                Err(error) if error.reason() == Reason::PodsRunning => {
                    _ = self.waits_for_pods(orders, error)
                }
                Err(error) => self.fail(orders, error).await,
            }
        }
    }

    async fn fail(&mut self, orders: &Assignment, error: &Error) {
        tracing::error!(runtime = orders.name.as_str(), revision = %orders.revision, %error, "failed");
        self.ledger.failed(orders, error.reason(), Message::clipped(error));
        self.verify(orders).await;
    }

    async fn verify(&mut self, orders: &Assignment) {
        let broken = |installed, error: Error| {
            tracing::error!(runtime = orders.name.as_str(), %error, "what is installed does not work");
            Remains::Broken(installed)
        };
        let remains = match self.host.verify(&orders.name).await {
            Ok(None) => Remains::Nothing,
            Ok(Some((installed, Ok(())))) => Remains::Working(installed),
            Ok(Some((installed, Err(error)))) => broken(Some(installed), error),
            Err(error) => broken(None, error),
        };
        self.ledger.verified(orders, remains, Instant::now());
    }

    /// Says whether the API server has the status, and still has the orders that it is about.
    async fn report(&mut self) -> bool {
        self.report_again = None;
        let status = Some(self.ledger.status());
        if status == self.reported {
            return true;
        }
        // The uid keeps a report off a new object of the same name.
        let patch = Patch::Merge(
            serde_json::json!({"metadata": {"uid": self.object.uid()}, "status": status}),
        );
        let (name, params) = (self.object.name_any(), PatchParams::default());
        let written =
            tokio::time::timeout(REPORT_TIMEOUT, self.api.patch_status(&name, &params, &patch))
                .await;
        match written.map_err(|it| it.to_string()).and_then(|it| it.map_err(|it| it.to_string())) {
            Ok(stored) => {
                let is_current = stored.metadata.generation == self.object.metadata.generation;
                self.reported = status.filter(|_| is_current);
                self.report_again = (!is_current).then(|| Instant::now() + REPORT_RETRY);
                is_current
            }
            Err(error) => {
                tracing::warn!(error, "cannot report; trying again");
                self.reported = None;
                self.report_again = Some(Instant::now() + REPORT_RETRY);
                false
            }
        }
    }
}

fn change(orders: &Assignment) -> Change {
    match orders.state {
        State::Present => Change::Install(orders.name.clone(), (*orders.payload).clone()),
        State::Absent => Change::Remove(orders.name.clone()),
    }
}
