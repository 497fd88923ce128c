//! Files and links that a spec adds to what its artifacts hold.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AbsolutePath, FileContent, InnerPath, NodePath, is_default};

/// A file in the runtime's directory, written after the artifacts. It has `content` or `copyFrom`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = crate::validation::cel::file_rules()))]
#[non_exhaustive]
pub struct File {
    /// Where it goes. It replaces a file of an artifact that is there.
    pub path: InnerPath,
    /// Its text, in which variables are expanded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<FileContent>,
    /// The file to copy as it is: in the runtime's directory or, if absolute, anywhere on the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy_from: Option<NodePath>,
    /// Leaves it out on a node that lacks its `copyFrom`, such as one of another architecture.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    /// Makes it a program. A copy of a program is one anyway.
    #[serde(default, skip_serializing_if = "is_default")]
    pub executable: bool,
}

/// A symbolic link on the node, for software with a built-in prefix.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Link {
    /// Where the link goes. Without `adopt`, nothing may be there yet.
    pub path: AbsolutePath,
    /// What it leads to, in the runtime's directory.
    pub target: InnerPath,
    /// Renames what someone else has put there to `<path>.before-shimwright`, where it stays.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopt: bool,
}
