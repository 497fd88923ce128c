//! Which files must be there once a payload is staged.

use camino::{Utf8Path, Utf8PathBuf};
use shimwright_api::{DevicePlugin, Handler, Payload, Word};

use crate::placement::Placement;
use crate::record::Engine;

/// One thing that a payload needs of its files. A `path` is as it will be once the revision is live,
/// and `user` is the part of the payload that needs it, for a message.
#[derive(Debug, PartialEq)]
#[allow(missing_docs, reason = "the type says what the fields are")]
pub enum Required<'a> {
    /// A file that can be run.
    Program { user: String, path: Utf8PathBuf },
    /// A handler's config file, and the files that it names.
    Config { user: String, path: Utf8PathBuf },
    /// A file or a folder in the revision.
    LinkTarget { user: String, path: Utf8PathBuf },
    /// A file of the revision for each mount of this device plugin.
    Mounts(&'a DevicePlugin),
}

/// All that `payload` needs, in the order in which it is checked. `engine` is the node's daemon, if
/// that was found.
pub fn required_files<'a>(
    placement: &Placement,
    payload: &'a Payload,
    engine: Option<&Engine>,
) -> Vec<Required<'a>> {
    let mut required = Vec::new();
    for handler in &payload.handlers {
        required.extend(of_handler(placement, handler));
    }
    for link in &payload.links {
        let path = placement.inside(link.target.as_str());
        required.push(Required::LinkTarget { user: format!("link {}", link.path), path });
    }
    required.extend(payload.device_plugin.as_ref().map(Required::Mounts));
    required.extend(of_commands(placement, payload, engine));
    required.retain(|file| match file {
        Required::Program { path, .. } | Required::Config { path, .. } => {
            !may_come_from_hook(placement, payload, path)
        }
        Required::LinkTarget { .. } | Required::Mounts(_) => true,
    });
    required
}

/// Whether `path` may still be missing, because it is outside the revision and `preInstall` has yet
/// to run.
pub fn may_come_from_hook(placement: &Placement, payload: &Payload, path: &Utf8Path) -> bool {
    let is_in_revision =
        placement.staged(path).is_some() || path.starts_with(placement.own_directory());
    payload.hooks.pre_install.is_some() && !is_in_revision
}

fn of_handler<'a>(placement: &Placement, handler: &Handler) -> Vec<Required<'a>> {
    let user = format!("handler {}", handler.name);
    let mut required = Vec::new();
    let launcher = if handler.has_environment() { placement.binary(handler) } else { None };
    // A launcher is a shell script.
    if launcher.is_some() {
        required.push(Required::Program { user: user.clone(), path: "/bin/sh".into() });
    }
    for path in placement.named_binary(handler).into_iter().chain(launcher) {
        required.push(Required::Program { user: user.clone(), path });
    }
    if let Some(config_file) = &handler.config_file {
        required.push(Required::Config { user, path: placement.resolve(config_file) });
    }
    required
}

/// The programs of a payload's snapshotters, services, checks and hooks.
fn of_commands<'a>(
    placement: &Placement,
    payload: &Payload,
    engine: Option<&Engine>,
) -> Vec<Required<'a>> {
    let program_of =
        |command: &[Word]| command.first().map(|program| placement.inside(program.as_str()));
    let mut required = Vec::new();
    let mut require = |user: &str, program: Option<Utf8PathBuf>| {
        required.extend(program.map(|path| Required::Program { user: user.to_owned(), path }));
    };
    // Only containerd uses snapshotters.
    if engine.is_some_and(Engine::is_containerd) {
        for snapshotter in &payload.snapshotters {
            require("a snapshotter", program_of(&snapshotter.command));
        }
    }
    for service in &payload.services {
        require(&format!("the service {}", service.name), program_of(&service.command));
    }
    for check in &payload.checks {
        // A check may run a program of the node's that the change itself brings, as through a link.
        let own = program_of(&check.command).filter(|path| placement.staged(path).is_some());
        require("a check", own);
    }
    for hook in [&payload.hooks.pre_install, &payload.hooks.post_uninstall].into_iter().flatten() {
        require("a hook", program_of(&hook.command));
    }
    required
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use shimwright_api::{Arch, Name};

    use super::*;
    use crate::facts::Machine;
    use crate::files::MemoryFiles;
    use crate::record::Record;

    /// The programs that a payload with files of its own needs, on a node whose daemon is not known.
    fn programs(mut fields: Value) -> Vec<String> {
        fields["files"] = json!([{"path": "own", "content": "a"}]);
        let payload: Payload = serde_json::from_value(fields).unwrap();
        let name: Name = "a".parse().unwrap();
        let machine = Machine::new(Arch::Amd64, "6.1");
        let files = MemoryFiles::default();
        let placement =
            Placement::new(&machine, &files, &Record::default(), &name, &payload).unwrap();
        let describe = |required: Required<'_>| match required {
            Required::Program { user, path } => Some(format!("{user}: {path}")),
            _ => None,
        };
        required_files(&placement, &payload, None).into_iter().filter_map(describe).collect()
    }

    #[test]
    fn a_hook_may_bring_only_what_is_outside_the_revision() {
        let handlers = json!([{"name": "a", "binary": {"ociRuntime": {"path": "/usr/bin/crun"}}}]);
        assert_eq!(programs(json!({"handlers": handlers})), ["handler a: /usr/bin/crun"]);
        let hooks = json!({"preInstall": {"command": ["own"]}});
        assert_eq!(
            programs(json!({"handlers": handlers, "hooks": hooks})),
            ["a hook: /opt/shimwright/a/current/own"]
        );
    }

    #[test]
    fn neither_a_checks_program_on_the_node_nor_a_snapshotter_without_containerd_is_needed() {
        let fields = json!({
            "checks": [{"command": ["/usr/bin/tool"]}, {"command": ["own"]}],
            "snapshotters": [{"name": "nydus", "command": ["own"], "socket": "/run/nydus.sock"}],
        });
        assert_eq!(programs(fields), ["a check: /opt/shimwright/a/current/own"]);
    }
}
