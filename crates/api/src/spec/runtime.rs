//! `NodeRuntime`: what a user writes.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::spec::artifact::Artifact;
use crate::spec::cel;
use crate::spec::class::Class;
use crate::spec::daemon::{ContainerdDaemon, CrioDaemon};
use crate::spec::device_plugin::DevicePlugin;
use crate::spec::files::{File, Link};
use crate::spec::host_files::HostFile;
use crate::spec::jobs::Jobs;
use crate::spec::modules::{KernelMapping, KernelModules};
use crate::spec::programs::{Hooks, LogLevel, ReplaceContainerd, Snapshotter};
use crate::spec::removal::Removal;
use crate::spec::requires::Requires;
use crate::spec::rollout::Rollout;
use crate::spec::scheduling::Scheduling;
use crate::spec::selector::NodeSelector;
use crate::spec::services::{HostCheck, HostService};
use crate::status::runtime::NodeRuntimeStatus;
use crate::types::serialization::is_default;
use crate::types::text::{SysctlName, SysctlValue, Text};

pub use derived::{NodeRuntime, NodeRuntimeSpec};

#[allow(missing_docs, reason = "kube's derive leaves the fields of NodeRuntime undocumented")]
#[allow(clippy::duplicated_attributes, reason = "columns repeat their types")]
mod derived {
    use super::*;

    /// A runtime to install, and the nodes that should have it.
    #[derive(
        CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema,
    )]
    #[kube(
        group = "shimwright.dev",
        version = "v1alpha1",
        kind = "NodeRuntime",
        category = "shimwright",
        doc = "A container runtime to put on nodes. Whoever can write one is root on those nodes.",
        status = "NodeRuntimeStatus",
        derive = "PartialEq",
        printcolumn(
            name = "Ready",
            type_ = "string",
            json_path = ".status.conditions[?(@.type=='Ready')].status"
        ),
        printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.nodes.total"),
        printcolumn(name = "Up-to-date", type_ = "integer", json_path = ".status.nodes.updated"),
        printcolumn(name = "Available", type_ = "integer", json_path = ".status.nodes.ready"),
        printcolumn(name = "Version", type_ = "string", json_path = ".spec.version"),
        printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
        printcolumn(
            name = "Revision",
            type_ = "string",
            json_path = ".status.revision",
            priority = 1
        ),
        printcolumn(
            name = "Classes",
            type_ = "string",
            json_path = ".status.runtimeClasses",
            priority = 1
        ),
        printcolumn(
            name = "Status",
            type_ = "string",
            json_path = ".status.conditions[?(@.type=='Ready')].message"
        )
    )]
    #[serde(rename_all = "camelCase")]
    #[schemars(extend("x-kubernetes-validations" = cel::spec_rules()))]
    #[non_exhaustive]
    pub struct NodeRuntimeSpec {
        /// The runtime's version, for people to read. Editing it touches no node. Put a number in
        /// quotes.
        #[serde(
            default,
            deserialize_with = "read_version",
            skip_serializing_if = "Option::is_none"
        )]
        #[schemars(with = "Option<Text>")]
        pub version: Option<Text>,
        /// The nodes to install on. Absent: every Linux node.
        #[serde(default, skip_serializing_if = "is_default")]
        pub node_selector: NodeSelector,
        /// The runtime's files. All that match a node are unpacked, in order, into one directory.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 32))]
        pub artifacts: Vec<Artifact>,
        /// Files that are written, in order, over the artifacts. Their `content` may add up to
        /// 65,536 characters.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 64))]
        pub files: Vec<File>,
        /// Symbolic links on the node that lead into the runtime's directory.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["path"]))]
        pub links: Vec<Link>,
        /// What a node must have. A node that lacks it is Ineligible, and is not touched.
        #[serde(default, skip_serializing_if = "is_default")]
        pub requires: Requires,
        /// Snapshotters to run for containerd. A node with CRI-O runs none.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 8), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
        pub snapshotters: Vec<Snapshotter>,
        /// Services to run on the node, in the order in which a change starts them. They need systemd.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 8), extend("x-kubernetes-validations" = cel::service_list_rules()))]
        pub services: Vec<HostService>,
        /// Commands that must succeed on the node, or the change is undone.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 8))]
        pub checks: Vec<HostCheck>,
        /// A containerd to run where the node's own fails `requires.containerd`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub replace_containerd: Option<ReplaceContainerd>,
        /// Settings of containerd itself, for the nodes that run it.
        #[serde(default, skip_serializing_if = "is_default")]
        pub containerd: ContainerdDaemon,
        /// Settings of CRI-O itself, for the nodes that run it.
        #[serde(default, skip_serializing_if = "is_default")]
        pub crio: CrioDaemon,
        /// The value of `$(debug)`.
        #[serde(default, skip_serializing_if = "is_default")]
        pub debug: bool,
        /// The log level of containerd or CRI-O itself. If a node's runtimes differ, the most
        /// verbose level wins.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub runtime_log_level: Option<LogLevel>,
        /// Commands that run on the node. What they do is not rolled back.
        #[serde(default, skip_serializing_if = "is_default")]
        pub hooks: Hooks,
        /// Kernel modules to load, or to block.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub kernel_modules: Option<KernelModules>,
        /// Sysctls to set, now and at each boot. Put numbers in quotes.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        #[schemars(extend("maxProperties" = 64, "x-kubernetes-validations" = cel::sysctl_rules()))]
        pub sysctls: BTreeMap<SysctlName, SysctlValue>,
        /// Text files anywhere on the node. Their `content` counts toward the limit of `files`.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["path"]))]
        pub host_files: Vec<HostFile>,
        /// A resource through which pods get devices and libraries.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub device_plugin: Option<DevicePlugin>,
        /// The RuntimeClasses to create, each with its handler.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(
            length(max = 64),
            extend(
                "x-kubernetes-list-type" = "map",
                "x-kubernetes-list-map-keys" = ["name"],
                "x-kubernetes-validations" = cel::class_list_rules(),
            )
        )]
        pub classes: Vec<Class>,
        /// Jobs that run once for the whole cluster, such as to make a pod VM image. Editing them
        /// touches no node.
        #[serde(default, skip_serializing_if = "is_default")]
        pub jobs: Jobs,
        /// How fast a change may spread. Editing it touches no node.
        #[serde(default, skip_serializing_if = "is_default")]
        pub rollout: Rollout,
        /// What happens when the runtime is deleted, a class is dropped, or a node leaves the selector.
        #[serde(default, skip_serializing_if = "is_default")]
        pub removal: Removal,
        /// How pods find the nodes that have the runtime.
        #[serde(default, skip_serializing_if = "is_default")]
        pub scheduling: Scheduling,
    }
}

/// Reads `version`. An empty one counts as absent. A number is refused and not converted, since YAML
/// has already made 1.2 of 1.20.
fn read_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Text>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Null => Ok(None),
        Value::String(text) if text.is_empty() => Ok(None),
        Value::String(text) => Text::try_from(text).map(Some).map_err(D::Error::custom),
        Value::Number(_) => Err(D::Error::custom(
            "must be text, and YAML reads this as a number; put it in quotes, as in version: \"1.20\"",
        )),
        _ => Err(D::Error::custom("must be text, such as \"1.20\"")),
    }
}

impl NodeRuntimeSpec {
    /// How many characters all `files[].content` and `hostFiles[].content` add up to.
    pub fn content_chars(&self) -> usize {
        let contents = self.files.iter().filter_map(|file| file.content.as_ref());
        let contents = contents.chain(self.host_files.iter().map(|file| &file.content));
        contents.map(|content| content.as_str().chars().count()).sum()
    }

    /// The mappings of `kernelModules`, or none.
    pub(crate) fn mappings(&self) -> &[KernelMapping] {
        self.kernel_modules.as_ref().map_or(&[], |modules| &modules.mappings)
    }
}
