//! The handlers of the running daemon, and how each runs its containers.

mod ability;
mod launch;

use std::collections::BTreeMap;

use camino::Utf8Path;
use shimwright_api::{Binary, Handler, Verify};
use shimwright_containerd_config::tables::get;
use shimwright_cri::{CgroupDriver, Client, Status};

pub(crate) use self::ability::Ability;
pub(crate) use self::launch::{Launch, OciRuntime};
use crate::preflight::unloaded::text;
use crate::record::Record;
use crate::socket::Socket;
use crate::{Error, Host};

pub(crate) struct Handlers {
    pub(crate) client: Client,
    pub(crate) status: Status,
    pub(crate) launches: BTreeMap<String, Launch>,
    /// The handler of pods that ask for none.
    pub(crate) default: String,
}

impl Handlers {
    pub(crate) async fn ask(host: &Host, socket: &Socket) -> Result<Self, Error> {
        let client = socket.connect(&host.root).await?;
        let status = client.status().await.map_err(|cause| socket.error(cause))?;
        let mut launches = BTreeMap::new();
        let default = if let Some(containerd) = &status.containerd {
            let record = host.record()?;
            for (name, loaded) in &status.handlers {
                let launch = Launch::of_containerd(loaded, declared_type(&record, name));
                launches.insert(name.clone(), launch);
            }
            containerd.default_handler.clone()
        } else {
            let config = socket.crio_config(&host.root).await?;
            let tables =
                get(&config, &["crio", "runtime", "runtimes"]).and_then(toml::Value::as_table);
            for name in tables.into_iter().flat_map(toml::Table::keys) {
                let launch = Launch::of_crio(&config, name, status.cgroup_driver);
                launches.extend(launch.map(|launch| (name.clone(), launch)));
            }
            text(&config, &["crio", "runtime", "default_runtime"]).unwrap_or_default().to_owned()
        };
        Ok(Self { client, status, launches, default })
    }

    pub(crate) fn is_containerd(&self) -> bool {
        self.status.containerd.is_some()
    }

    /// With `verify: Handler`, a class asks that nothing be run under it.
    pub(crate) fn is_only_listed(&self, class: &Handler) -> bool {
        let of_crio = class.crio.verify.filter(|_| !self.is_containerd());
        of_crio.unwrap_or(class.verify) == Verify::Handler
    }

    /// A program with the flags that the default handler gives its own, as our handlers inherit them.
    pub(crate) fn like_default(&self, program: &Utf8Path) -> OciRuntime {
        let program = program.to_owned();
        if let Some(Launch::Oci(default)) = self.launches.get(&self.default) {
            return OciRuntime { program, ..default.clone() };
        }
        let uses_systemd = self.status.cgroup_driver == CgroupDriver::Systemd;
        let flags = Vec::from_iter(uses_systemd.then(|| "--systemd-cgroup".to_owned()));
        OciRuntime { program, flags, create_flags: Vec::new() }
    }
}

/// The `shim.type` of one of our own handlers.
fn declared_type<'a>(record: &'a Record, handler: &str) -> Option<&'a str> {
    let mut own = record.runtimes.values().filter_map(|payload| payload.handler(handler));
    match &own.next()?.binary {
        Binary::Shim(shim) => shim.r#type.as_ref().map(|kind| kind.as_str()),
        _ => None,
    }
}
