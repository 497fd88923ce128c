//! Each command: one call into a crate.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::process::ExitCode;

use shimwright_api::{MAX_MANIFEST_BYTES, decode_manifest, parse_manifests};
use shimwright_host::{Change, Host, Recovery};

use crate::args::{Args, Command, Format};
use crate::error::Error;
use crate::output::{self, Applied};

pub(crate) async fn run(args: Args) -> Result<ExitCode, Error> {
    let open_host = || Ok::<Host, Error>(Host::new(args.settings()?)?);
    match &args.command {
        Command::Probe(action) => crate::probe::run(*action).await?,
        Command::Plan(manifests) => {
            output::print(&open_host()?.plan(&installs(&manifests.file)?).await?, args.output)?
        }
        Command::Status => {
            let host = open_host()?;
            let runtimes = host.status().await?;
            let unconfirmed = host.has_unconfirmed_change();
            output::print(&output::Status { runtimes, unconfirmed }, args.output)?
        }
        Command::Apply(manifests) => {
            return apply(&open_host()?, &installs(&manifests.file)?, args.output).await;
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
        Command::Agent { node_name, pod } => {
            let host = open_host()?;
            let pod = pod.start(None).await?;
            shimwright_agent::run(pod.client, node_name, host, pod.on_ready, pod.shutdown).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn apply(host: &Host, changes: &[Change], format: Format) -> Result<ExitCode, Error> {
    shimwright_process::log_to_stderr(tracing::Level::INFO);
    let applied = Applied::new(changes, host.apply(changes).await?);
    output::print(&applied, format)?;
    let mut code = ExitCode::SUCCESS;
    for failure in applied.failures() {
        code = shimwright_process::fail(failure);
    }
    Ok(code)
}

/// An install for each NodeRuntime in the file at `path`, or on standard input if that is `-`.
fn installs(path: &Path) -> Result<Vec<Change>, Error> {
    let read = || -> io::Result<Vec<u8>> {
        let source: Box<dyn Read> =
            if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        source.take(MAX_MANIFEST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    let bytes = read().map_err(|cause| Error::Read(path.to_owned(), cause))?;
    let manifests = decode_manifest(&bytes)
        .and_then(|text| parse_manifests(&text))
        .map_err(|cause| Error::Manifest(path.to_owned(), cause))?;
    Ok(manifests
        .into_iter()
        .map(|manifest| Change::Install(manifest.name, manifest.payload))
        .collect())
}
