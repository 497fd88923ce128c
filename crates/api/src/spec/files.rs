//! Files and links that a spec adds to what its artifacts hold.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::spec::cel;
use crate::types::serialization::is_default;
use crate::types::text::{AbsolutePath, FileContent, InnerPath, NodePath};

/// A file in the runtime's directory, written after the artifacts. It has `content` or `copyFrom`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = cel::file_rules()))]
#[non_exhaustive]
pub struct File {
    /// The file's path. It replaces an artifact's file at the same path.
    pub path: InnerPath,
    /// The file's text, in which variables are expanded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<FileContent>,
    /// The file to copy as it is: in the runtime's directory or, if absolute, anywhere on the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy_from: Option<NodePath>,
    /// Skips the file on a node where `copyFrom` is missing, such as one of another architecture.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    /// Makes the file executable. A copy of an executable file is executable anyway.
    #[serde(default, skip_serializing_if = "is_default")]
    pub executable: bool,
    /// Treats the copy as a Kata config. Its paths under `/opt/kata` are rewritten to the runtime's
    /// directory, and the files that it names must exist on a node whose class uses it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kata_config: bool,
}

impl File {
    /// A file with this text.
    pub fn with_content(path: InnerPath, content: FileContent) -> Self {
        Self {
            path,
            content: Some(content),
            copy_from: None,
            optional: false,
            executable: false,
            kata_config: false,
        }
    }

    /// A copy of the file at `source`.
    pub fn copied_from(path: InnerPath, source: NodePath) -> Self {
        Self {
            path,
            content: None,
            copy_from: Some(source),
            optional: false,
            executable: false,
            kata_config: false,
        }
    }
}

/// A symbolic link on the node, for software with a built-in prefix.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Link {
    /// The link's path. Without `adopt`, nothing may be there yet.
    pub path: AbsolutePath,
    /// The link's target, in the runtime's directory.
    pub target: InnerPath,
    /// Renames whatever someone else put at `path` to `<path>.before-shimwright`, where it stays.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopt: bool,
}

impl Link {
    /// A link at `path` on the node, which leads to `target` in the runtime's directory.
    pub fn new(path: AbsolutePath, target: InnerPath) -> Self {
        Self { path, target, adopt: false }
    }
}
