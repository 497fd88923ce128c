//! What every higher layer is given: the node's root and mode, the settings, and the caches.

use camino::Utf8PathBuf;
use shimwright_api::{Arch, Name, Payload};
use shimwright_node_plan::facts::Machine;
use shimwright_node_plan::paths::JOURNAL;
use shimwright_node_plan::placement::{Placement, install_root};
use shimwright_node_plan::record::Record;

use super::handover_waits::HandoverWaits;
use super::hashes::KnownHashes;
use super::mode::Mode;
use super::restart_waits::RestartWaits;
use super::transcript::Transcript;
use super::versions::KnownVersions;
use crate::interface::error::{Error, unsupported};
use crate::interface::settings::Settings;
use crate::sys::kernel::running::kernel_release;
use crate::sys::root::Root;
use crate::sys::socket::Socket;

/// One node. It only tells where things are. Clones share the caches and the remembered waits.
#[derive(Debug, Clone)]
pub(crate) struct Node {
    pub(crate) root: Root,
    pub(crate) mode: Mode,
    pub(crate) settings: Settings,
    pub(crate) versions: KnownVersions,
    pub(crate) hashes: KnownHashes,
    pub(crate) restart_waits: RestartWaits,
    pub(crate) handover_waits: HandoverWaits,
    pub(crate) transcript: Transcript,
}

impl Node {
    pub(crate) fn open(settings: Settings) -> Result<Self, Error> {
        let root = Root::open(&settings.host_root)?;
        settings.network.check().map_err(Error::Network)?;
        let mode = Mode::of(&root, &settings);
        Ok(Self {
            root: if mode == Mode::AtRest { root.at_rest() } else { root },
            mode,
            settings,
            versions: KnownVersions::default(),
            hashes: KnownHashes::default(),
            restart_waits: RestartWaits::default(),
            handover_waits: HandoverWaits::default(),
            transcript: Transcript::default(),
        })
    }

    /// The CRI socket, if the node is live.
    pub(crate) fn socket(&self) -> Option<&Socket> {
        match &self.mode {
            Mode::Live(socket) => Some(socket),
            Mode::AtRest | Mode::Offline => None,
        }
    }

    pub(crate) fn is_live(&self) -> bool {
        self.socket().is_some()
    }

    pub(crate) fn has_unconfirmed_change(&self) -> bool {
        self.root.exists(JOURNAL)
    }

    /// The node's architecture and kernel, and the install root that the settings name.
    pub(crate) fn machine(&self) -> Result<Machine, Error> {
        let Some(arch) = Arch::current() else {
            return unsupported(format!(
                "{} is not an architecture of Kubernetes",
                std::env::consts::ARCH
            ));
        };
        let mut machine = Machine::new(arch, kernel_release()?);
        machine.install_root.clone_from(&self.settings.install_root);
        Ok(machine)
    }

    pub(crate) fn install_root(&self) -> Result<Utf8PathBuf, Error> {
        Ok(install_root(self.settings.install_root.as_deref(), &self.root)?)
    }

    /// Where a payload of the runtime `name` is, or will be.
    pub(crate) fn place(
        &self,
        record: &Record,
        name: &Name,
        payload: &Payload,
    ) -> Result<Placement, Error> {
        Ok(Placement::new(&self.machine()?, &self.root, record, name, payload)?)
    }
}
