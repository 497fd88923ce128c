//! Each command: one call into a crate.

use std::io::{self, Write};
use std::process::ExitCode;

use shimwright_api::{DryRunRequest, parse_manifests_for_node};
use shimwright_host::{Change, Host, Recovery};
use shimwright_inputs::{Files, parse_all, read_runtimes};
use shimwright_process::Pod;
use shimwright_process::memory;

use crate::args::{Args, Command, Format};
use crate::error::Error;
use crate::output::{self, Applied};

pub(crate) async fn run(args: Args) -> Result<ExitCode, Error> {
    let open_host = || Ok::<Host, Error>(Host::new(args.settings()?)?);
    match &args.command {
        Command::Probe(action) => crate::probe::run(*action).await?,
        Command::Plan(files) => {
            output::print(&open_host()?.plan(&installs(files)?).await?, args.output)?
        }
        Command::Status => {
            let host = open_host()?;
            let runtimes = host.status().await?;
            let unconfirmed = host.has_unconfirmed_change();
            output::print(&output::Status { runtimes, unconfirmed }, args.output)?
        }
        Command::Apply(files) => {
            return apply(&open_host()?, &installs(files)?, args.output).await;
        }
        Command::Recover { wait, offline } => {
            shimwright_process::log_to_stderr(tracing::Level::INFO);
            let host = if *offline { open_host()?.offline() } else { open_host()? };
            let recovery =
                if *wait { host.recover_if_abandoned().await? } else { host.recover().await? };
            output::print(&output::Recovered { undone: recovery == Recovery::Undone }, args.output)?
        }
        Command::LoadModules => {
            shimwright_process::log_to_stderr(tracing::Level::INFO);
            open_host()?.offline().load_modules().await?;
        }
        Command::RestoreLabels => open_host()?.offline().restore_labels().await?,
        Command::Remove { names, all, offline } => {
            let host = if *offline { open_host()?.offline() } else { open_host()? };
            let names = if *all { Vec::from_iter(host.known_runtimes()?) } else { names.clone() };
            let removals: Vec<_> = names.into_iter().map(Change::Remove).collect();
            return apply(&host, &removals, args.output).await;
        }
        Command::Agent { dry_run: true, .. } => answer_dry_run(open_host()?).await?,
        Command::Agent { node_name, pod, dry_run: false } => {
            memory::use_one_heap();
            let host = open_host()?;
            let Pod { client, on_ready, shutdown } = pod.start(None).await?;
            let on_rest = memory::give_back;
            shimwright_agent::run_with(client, node_name, host, on_ready, on_rest, shutdown)
                .await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints what the agent would do with an assignment, as one line of JSON.
async fn answer_dry_run(host: Host) -> Result<(), Error> {
    let request = DryRunRequest::from_variables(|name| std::env::var(name).ok())?;
    let change = match request.payload {
        Some(payload) => Change::Install(request.name, payload),
        None => Change::Remove(request.name),
    };
    // The agent gives defaults back too, so the dry run plans as it would.
    let report = host.giving_defaults_back().report_dry_run(&change).await?;
    Ok(writeln!(io::stdout(), "{}", serde_json::json!(report))?)
}

async fn apply(host: &Host, changes: &[Change], format: Format) -> Result<ExitCode, Error> {
    shimwright_process::log_to_stderr(tracing::Level::INFO);
    let host = host.clone().recording();
    let applied = Applied::new(&host, changes, host.apply(changes).await?);
    output::print(&applied, format)?;
    let mut code = ExitCode::SUCCESS;
    for failure in applied.failures() {
        code = shimwright_process::fail(failure);
    }
    Ok(code)
}

/// An install for each NodeRuntime in the files.
fn installs(files: &Files) -> Result<Vec<Change>, Error> {
    let inputs = read_runtimes(files)?;
    let texts = inputs.iter().map(|input| (input.path.as_path(), input.text.as_str()));
    let manifests = parse_all(texts, parse_manifests_for_node)?;
    Ok(manifests
        .into_iter()
        .map(|manifest| Change::Install(manifest.name, manifest.payload))
        .collect())
}
