//! What a dry run says of a payload that it has not staged. No plan shows these things yet.

use shimwright_api::{Name, Payload};

use crate::change::Action;

/// What installing `payload` would do, and what is not known of it. `running_kernel` is the kernel's
/// release on a live node, and `None` on any other.
pub fn warnings_of_install(
    name: &Name,
    payload: &Payload,
    action: Action,
    running_kernel: Option<&str>,
) -> Vec<String> {
    let mut warnings = Vec::new();
    for image in payload.unpinned() {
        warnings
            .push(format!("{image} is not resolved yet, so the revision of {name} is not known"));
    }
    if action != Action::Keep {
        if let Some(release) = running_kernel {
            warnings.extend(effects_on_kernel(payload, release));
        }
        if payload.hooks.pre_install.is_some() {
            warnings.push(format!("the preInstall hook of {name} would run"));
        }
    }
    if running_kernel.is_some() && !payload.checks.is_empty() {
        warnings.push(format!("the checks of {name} would run"));
    }
    warnings
}

fn effects_on_kernel(payload: &Payload, release: &str) -> Vec<String> {
    let Some(modules) = payload.modules_for(release) else { return Vec::new() };
    let mut effects = Vec::new();
    for module in &modules.load {
        let how = if module.replace_in_tree { ", in place of the node's own" } else { "" };
        effects.push(format!("the module {} would be loaded{how}", module.name));
        for rival in &module.replaces {
            effects.push(format!("the module {rival} would be unloaded, if it is loaded"));
        }
    }
    if let Some(folder) = &modules.firmware_path {
        effects
            .push(format!("the kernel would look for firmware in a copy of the image's {folder}"));
    }
    effects
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn modules_and_checks_need_a_live_node_and_a_kept_revision_runs_only_its_checks() {
        const MODULE: &str = "the module m would be loaded";
        const HOOK: &str = "the preInstall hook of a would run";
        const CHECKS: &str = "the checks of a would run";
        let fields = json!({
            "kernelModules": [{"regexp": ".", "image": "example.com/m:1", "load": [{"name": "m"}]}],
            "hooks": {"preInstall": {"command": ["/hook"]}},
            "checks": [{"command": ["/check"]}],
        });
        let payload: Payload = serde_json::from_value(fields).unwrap();
        let name: Name = "a".parse().unwrap();
        assert_eq!(
            warnings_of_install(&name, &payload, Action::Install, Some("6.1")),
            [MODULE, HOOK, CHECKS]
        );
        assert_eq!(warnings_of_install(&name, &payload, Action::Install, None), [HOOK]);
        assert_eq!(warnings_of_install(&name, &payload, Action::Keep, Some("6.1")), [CHECKS]);
    }
}
