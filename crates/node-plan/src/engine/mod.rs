//! The edit of the daemon's config, for each kind of daemon.

pub(crate) mod containerd;
pub(crate) mod crio;
pub(crate) mod settings;
mod values;

use crate::files::NodeFiles;
use crate::record::Engine;
use crate::refusal::Refusal;

/// Whether a daemon's config gives pods the systemd cgroup driver. A daemon that runs knows better.
///
/// # Errors
///
/// If the config cannot be read.
pub fn has_systemd_cgroup_in_config(
    engine: &Engine,
    files: &dyn NodeFiles,
) -> Result<bool, Refusal> {
    Ok(match engine {
        Engine::Containerd { release, config, .. } => {
            shimwright_containerd_config::Config::load(config, *release, &files)?.systemd_cgroup()
        }
        Engine::Crio { release, config, drop_ins } => {
            let source = crio::Source { release: *release, main: config, drop_ins };
            source.load(files)?.config.systemd_cgroup()
        }
    })
}
