//! The handlers of the running daemon, and how each runs its containers.

use std::collections::BTreeMap;

use shimwright_api::Binary;
use shimwright_containerd_config::tables::{get, text};
use shimwright_cri::{Client, Status};
use shimwright_node_plan::launch::Launch;
use shimwright_node_plan::record::Record;

use super::launch::{launch_under_containerd, launch_under_crio};
use crate::interface::error::Error;
use crate::node::context::Node;
use crate::store::record::read_record;
use crate::sys::socket::Socket;

/// What the running daemon says of its handlers, and the connection on which it was asked.
pub(crate) struct Handlers {
    pub(crate) client: Client,
    pub(crate) status: Status,
    pub(crate) launches: BTreeMap<String, Launch>,
    /// The handler of pods that ask for none.
    pub(crate) default: String,
}

impl Handlers {
    pub(crate) async fn ask(node: &Node, socket: &Socket) -> Result<Self, Error> {
        let client = socket.connect(&node.root).await?;
        let status = client.status().await.map_err(|cause| socket.error(cause))?;
        let mut launches = BTreeMap::new();
        let default = if let Some(containerd) = &status.containerd {
            let record = read_record(node)?;
            for (name, loaded) in &status.handlers {
                let launch = launch_under_containerd(loaded, declared_type(&record, name));
                launches.insert(name.clone(), launch);
            }
            containerd.default_handler.clone()
        } else {
            let config = socket.crio_config(&node.root).await?;
            let tables =
                get(&config, &["crio", "runtime", "runtimes"]).and_then(toml::Value::as_table);
            for name in tables.into_iter().flat_map(toml::Table::keys) {
                let launch = launch_under_crio(&config, name, status.cgroup_driver);
                launches.extend(launch.map(|launch| (name.clone(), launch)));
            }
            text(&config, &["crio", "runtime", "default_runtime"]).unwrap_or_default().to_owned()
        };
        Ok(Self { client, status, launches, default })
    }

    pub(crate) fn is_containerd(&self) -> bool {
        self.status.containerd.is_some()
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
