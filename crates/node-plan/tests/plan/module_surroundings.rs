//! The modules that make way for a runtime's own, and its firmware.

use serde_json::{Value, json};
use shimwright_node_plan::facts::KernelModules;
use shimwright_node_plan::modules::order::{ModuleAction, actions, module_change};
use shimwright_node_plan::record::{Module, ModuleChange, StagedModules};

use crate::fake_node::{KERNEL, and, name};

/// The staged module `new`, with these `fields`.
fn staged(fields: Value) -> StagedModules {
    let module = json!({"name": "new", "file": "new.ko", "sha256": "1", "parameters": [], "role": "listed", "needs": [], "displaces": false});
    let image = json!({"image": "m:1", "digest": format!("sha256:{}", "1".repeat(64))});
    serde_json::from_value(
        json!({"kernel": KERNEL, "image": image, "modules": [and(module, fields)]}),
    )
    .unwrap()
}

fn folder(revision: &str) -> String {
    format!("/opt/shimwright/a/{revision}/kernel-modules/firmware")
}

fn with_firmware(revision: &str, sha256: &str) -> StagedModules {
    staged(json!({"firmware": {"folder": folder(revision), "sha256": sha256}}))
}

/// A kernel, and what is recorded of the runtime `a`.
#[derive(Clone)]
struct Machine {
    kernel: KernelModules,
    recorded: Option<StagedModules>,
}

impl Machine {
    fn with(loaded: &[&str]) -> Self {
        let kernel = KernelModules {
            release: KERNEL.to_owned(),
            loaded: loaded.iter().map(|module| (*module).to_owned()).collect(),
            firmware_path: Some(String::new()),
            ..KernelModules::default()
        };
        Self { kernel, recorded: None }
    }

    fn plan(&self, after: Option<&StagedModules>) -> ModuleChange {
        module_change(&self.kernel, &name("a"), self.recorded.as_ref(), after)
    }

    /// Takes the first `limit` actions towards `goal`, and describes them.
    fn walk(&mut self, change: &ModuleChange, goal: &[Module], limit: usize) -> String {
        let all = match actions(&self.kernel, change, goal) {
            Ok(all) => all,
            Err(refusal) => return refusal.to_string(),
        };
        let KernelModules { loaded, ours, firmware_path, .. } = &mut self.kernel;
        let ours = ours.entry(name("a")).or_default();
        let mut taken = Vec::new();
        for action in all.into_iter().take(limit) {
            taken.push(match action {
                ModuleAction::Unload(module)
                | ModuleAction::Release(module)
                | ModuleAction::Displace(module) => {
                    loaded.remove(&module);
                    ours.retain(|own| own.name != module);
                    format!("-{module}")
                }
                ModuleAction::Restore(module) => {
                    loaded.insert(module.to_owned());
                    format!("+{module}")
                }
                ModuleAction::Load(module) => {
                    loaded.insert(module.name.clone());
                    ours.push(module.clone());
                    format!("+{}", module.name)
                }
                ModuleAction::SetFirmwarePath(path) => {
                    *firmware_path = Some(path.to_owned());
                    format!("path={path}")
                }
            });
        }
        taken.join(" ")
    }

    fn change_to(&mut self, after: Option<StagedModules>) -> String {
        let change = self.plan(after.as_ref());
        let taken = self.walk(&change, &change.after, usize::MAX);
        self.recorded = after.map(|staged| StagedModules { modules: change.after, ..staged });
        taken
    }
}

#[test]
fn replaced_modules_go_in_order_and_only_those_that_were_loaded_come_back() {
    let mut machine = Machine::with(&["rdma", "old"]);
    let new = staged(json!({"replaces": ["rdma", "absent", "old"]}));
    assert_eq!(machine.change_to(Some(new.clone())), "-rdma -old +new");
    assert_eq!(machine.change_to(Some(new.clone())), "");
    machine.kernel.loaded.insert("old".to_owned());
    assert_eq!(machine.change_to(Some(new)), "-old");
    assert_eq!(machine.change_to(Some(staged(json!({"replaces": ["old"]})))), "+rdma");
    assert_eq!(machine.change_to(None), "-new +old");
}

#[test]
fn only_other_firmware_reloads_a_module_and_the_path_follows_each_revision() {
    let mut machine = Machine::with(&[]);
    let path = |revision: &str| format!("path={}", folder(revision));
    assert_eq!(machine.change_to(Some(with_firmware("1", "x"))), format!("{} +new", path("1")));
    assert_eq!(machine.change_to(Some(with_firmware("2", "x"))), path("2"));
    assert_eq!(
        machine.change_to(Some(with_firmware("3", "y"))),
        format!("-new {} +new", path("3"))
    );
    assert_eq!(machine.change_to(None), "-new path=");
}

#[test]
fn someone_elses_firmware_path_is_neither_taken_nor_cleared() {
    for theirs in ["/var/lib/firmware", "/opt/shimwright/b/1/kernel-modules/firmware"] {
        let mut machine = Machine::with(&[]);
        machine.kernel.firmware_path = Some(theirs.to_owned());
        assert_eq!(machine.change_to(Some(staged(json!({})))), "+new");
        assert!(
            machine.change_to(Some(with_firmware("1", "x"))).contains("leave firmwarePath out")
        );
    }
}

#[test]
fn an_install_that_is_cut_short_anywhere_is_undone() {
    let before = Machine::with(&["rdma", "old"]);
    let firmware = json!({"folder": folder("1"), "sha256": "x"});
    let new = staged(json!({"replaces": ["rdma", "old"], "firmware": firmware}));
    let change = before.plan(Some(&new));
    for limit in 0..=4 {
        let mut machine = before.clone();
        machine.walk(&change, &change.after, limit);
        machine.walk(&change, &change.before, usize::MAX);
        assert_eq!(machine.kernel.loaded, before.kernel.loaded);
        assert_eq!(machine.kernel.firmware_path, before.kernel.firmware_path);
    }
}
