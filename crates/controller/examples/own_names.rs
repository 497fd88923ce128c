//! Runs the controller as one task of a larger operator, under that operator's names and in its
//! metrics registry.
//!
//! The operator's own chart must provide what the names stand for: the right to write the Lease, the
//! builder's ServiceAccount and Secret, and the probes' ServiceAccount and PriorityClass. No other
//! Shimwright controller may run in the cluster, since one with another Lease would lead too.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use shimwright_controller::{Metrics, Settings};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut config = kube::Config::infer().await?;
    // kube's own retries would hang an eviction that a disruption budget refuses.
    config.default_retry = false;
    let client = kube::Client::try_from(config)?;

    let mut settings = Settings::new("acme-system", format!("acme-{}", std::process::id()));
    settings.names.lease = "acme-runtimes".to_owned();
    settings.names.reporter = "acme-operator".to_owned();
    settings.names.field_manager = Some("acme-operator".to_owned());
    settings.names.app = "acme".to_owned();
    settings.names.builder = "acme-builder".to_owned();
    settings.names.probe = "acme-probe".to_owned();

    // The one registry then has `acme_widgets_total`, `acme_runtimes_leader` and the rest.
    let mut registry = Registry::with_prefix("acme");
    let widgets: Counter = Counter::default();
    registry.register("widgets", "Widgets that were reconciled", widgets.clone());
    let metrics = Metrics::default();
    metrics.register(registry.sub_registry_with_prefix("runtimes"));

    let runtimes = tokio::spawn(async move {
        let shutdown = async { drop(tokio::signal::ctrl_c().await) };
        shimwright_controller::run(client, &settings, &metrics, || println!("ready"), shutdown)
            .await;
    });
    // Your own controllers go here.
    widgets.inc();
    runtimes.await?;

    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)?;
    print!("{text}");
    Ok(())
}
