//! Runs the controller inside an operator of your own, on the cluster of your kubeconfig.
//!
//! Install the chart with `operator.replicas=0` for the CRDs and the installers. For a program that
//! has a chart and a metrics registry of its own, see `own_names.rs`.

use shimwright_controller::{Metrics, Settings};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut config = kube::Config::infer().await?;
    config.default_retry = false;
    let client = kube::Client::try_from(config)?;

    let settings = Settings::new("shimwright", format!("embedded-{}", std::process::id()));
    let metrics = Metrics::default();
    let shutdown = async { drop(tokio::signal::ctrl_c().await) };
    let runtimes =
        shimwright_controller::run(client, &settings, &metrics, || println!("ready"), shutdown);
    let your_own = async { println!("your own controllers go here") };
    tokio::join!(runtimes, your_own);

    // Serve this beside your own metrics.
    print!("{metrics}");
    Ok(())
}
