//! Expands the variables, written as `$(name)`, in the strings that reach a node.

use crate::types::arch::Arch;
use crate::types::options::{OptionValue, Options};

/// The values of the variables on one node.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Variables {
    /// `$(root)`: the runtime's directory.
    pub root: String,
    /// `$(arch)`: the node's architecture.
    pub arch: Arch,
    /// `$(kernel)`: the kernel's release.
    pub kernel: String,
    /// `$(systemdCgroup)`: whether the node uses the systemd cgroup driver.
    pub systemd_cgroup: bool,
    /// `$(debug)`: the spec's `debug`.
    pub debug: bool,
    /// `$(kubeletRoot)`: the kubelet's root directory. With `None`, the variable is left
    /// unexpanded.
    pub kubelet_root: Option<String>,
}

impl Variables {
    /// The variables of a node.
    pub fn new(root: String, arch: Arch, kernel: String, systemd_cgroup: bool) -> Self {
        Self { root, arch, kernel, systemd_cgroup, debug: false, kubelet_root: None }
    }

    fn get(&self, name: &str) -> Option<String> {
        match name {
            "root" => Some(self.root.clone()),
            "arch" => Some(self.arch.to_string()),
            "kernel" => Some(self.kernel.clone()),
            "systemdCgroup" => Some(self.systemd_cgroup.to_string()),
            "debug" => Some(self.debug.to_string()),
            "kubeletRoot" => self.kubelet_root.clone(),
            _ => None,
        }
    }

    /// Expands once, as Kubernetes expands a pod's command: `$$` is one `$`, and a name that is
    /// not a variable stays as it is.
    pub fn expand(&self, text: &str) -> String {
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('$') {
            expanded.push_str(before);
            rest = match after.strip_prefix('(').and_then(|inner| inner.split_once(')')) {
                Some((name, after)) => {
                    expanded.push_str(&self.get(name).unwrap_or_else(|| format!("$({name})")));
                    after
                }
                None => {
                    expanded.push('$');
                    after.strip_prefix('$').unwrap_or(after)
                }
            };
        }
        expanded + rest
    }

    /// Expands every string value. A value that is exactly one boolean variable becomes a boolean.
    pub fn expand_options(&self, options: &Options) -> Options {
        let expand = |(key, value): (&String, _)| (key.clone(), self.expand_value(value));
        Options(options.0.iter().map(expand).collect())
    }

    fn expand_value(&self, value: &OptionValue) -> OptionValue {
        match value {
            OptionValue::String(text) if text == "$(systemdCgroup)" => {
                OptionValue::Boolean(self.systemd_cgroup)
            }
            OptionValue::String(text) if text == "$(debug)" => OptionValue::Boolean(self.debug),
            OptionValue::String(text) => OptionValue::String(self.expand(text)),
            OptionValue::Array(items) => {
                OptionValue::Array(items.iter().map(|item| self.expand_value(item)).collect())
            }
            OptionValue::Table(table) => OptionValue::Table(self.expand_options(table)),
            OptionValue::Boolean(_) | OptionValue::Integer(_) | OptionValue::Float(_) => {
                value.clone()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn variables() -> Variables {
        Variables::new("/r/$(arch)".to_owned(), Arch::Arm64, "6.1.0".to_owned(), true)
    }

    #[test]
    fn expands_once_as_kubernetes_does() {
        for (text, expected) in [
            ("$(arch)-$(kernel)", "arm64-6.1.0"),
            ("$(root)", "/r/$(arch)"),
            ("$$(arch)", "$(arch)"),
            ("$$$(arch)", "$arm64"),
            ("$(other) $arch $( $", "$(other) $arch $( $"),
            ("$(a$(arch))", "$(a$(arch))"),
        ] {
            assert_eq!(variables().expand(text), expected);
        }
    }

    #[test]
    fn only_a_lone_boolean_variable_changes_type() {
        let options = json!({"a": "$(systemdCgroup)", "b": ["x=$(systemdCgroup)"], "c": "true", "d": "$(debug)"});
        let expanded = variables().expand_options(&serde_json::from_value(options).unwrap());
        assert_eq!(json!(expanded), json!({"a": true, "b": ["x=true"], "c": "true", "d": false}));
    }
}
