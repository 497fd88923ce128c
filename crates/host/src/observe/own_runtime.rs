//! Finds what would run the pods of no class, without us.

use camino::Utf8PathBuf;
use shimwright_api::Payload;
use shimwright_containerd_config::Config;
use shimwright_node_plan::Refusal;
use shimwright_node_plan::eligibility::{OwnRuntime, asks_for_runc};
use shimwright_node_plan::facts::Daemon;
use shimwright_node_plan::record::{Engine, Record};

use super::watch::Watch;
use crate::interface::error::Error;
use crate::node::context::Node;

/// The OCI runtime of the node's own default handler. `None` if `payload` has no `requires.runc`,
/// or the daemon is not containerd. The program is added to `watch` before it is asked for its
/// version, so that no upgrade of it is missed.
pub(crate) async fn own_runtime(
    node: &Node,
    record: &Record,
    daemon: Option<&Daemon>,
    payload: &Payload,
    watch: Option<&mut Watch>,
) -> Result<Option<OwnRuntime>, Error> {
    if !asks_for_runc(payload) {
        return Ok(None);
    }
    let engine = daemon.map(|daemon| &daemon.engine);
    let Some(Engine::Containerd { release, config, .. }) = engine else { return Ok(None) };
    let own = Config::load(config, *release, &node.root)
        .and_then(|loaded| loaded.without(&record.config));
    let named = own.map_err(Refusal::from)?.default_runtime();
    // An absolute path is found as it is.
    let found = node.root.programs_named(&named).next();
    let is_found = found.is_some();
    let program = found.unwrap_or_else(|| Utf8PathBuf::from(&named));
    if let Some(watch) = watch
        && program.is_absolute()
    {
        watch.add(&node.root, &program);
    }
    let mut version = None;
    if is_found && OwnRuntime::is_runc(&program) {
        version = node.versions.of(&node.root, &program, None).await?.ok();
    }
    Ok(Some(OwnRuntime { program, version }))
}
