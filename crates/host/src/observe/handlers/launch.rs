//! Reads a handler's [`Launch`] from what the daemon has loaded. No I/O.

use camino::Utf8PathBuf;
use serde_json::Value;
use shimwright_containerd_config::tables::get;
use shimwright_cri::{CgroupDriver, LoadedHandler};
use shimwright_node_plan::launch::{Launch, OciRuntime};
use toml::Table;

const GVISOR_TYPE: &str = "io.containerd.runsc.v1";
const GVISOR_SHIM: &str = "containerd-shim-runsc-v1";

/// The launch of a handler that containerd has loaded. `declared_type` is the `shim.type` of
/// the handler's class. That is needed on containerd 1.6, whose config has the shim's path in
/// place of its type.
pub(crate) fn launch_under_containerd(
    handler: &LoadedHandler,
    declared_type: Option<&str>,
) -> Launch {
    let text = |name| handler.option(name)?.as_str().filter(|text| !text.is_empty());
    let flags = |known: &[(&str, &str)]| -> Vec<String> {
        let is_set = |option| handler.option(option) == Some(&Value::Bool(true));
        let set = known.iter().filter(|(option, _)| is_set(option));
        set.map(|(_, flag)| (*flag).to_owned()).collect()
    };
    let kind = declared_type.unwrap_or(&handler.runtime_type);
    if kind.starts_with("io.containerd.runc.") {
        Launch::Oci(OciRuntime {
            program: text("BinaryName").unwrap_or("runc").into(),
            flags: flags(&[("SystemdCgroup", "--systemd-cgroup")]),
            create_flags: flags(&[
                ("NoPivotRoot", "--no-pivot"),
                ("NoNewKeyring", "--no-new-keyring"),
            ]),
        })
    } else if [kind, &handler.runtime_path].into_iter().any(is_gvisors_shim) {
        Launch::Gvisor { config: text("ConfigPath").map(Into::into) }
    } else {
        Launch::OtherShim { program: shim_of(handler) }
    }
}

/// The launch of one of CRI-O's handlers. `config` is all that CRI-O has loaded. `None` if it
/// has no such handler.
pub(crate) fn launch_under_crio(
    config: &Table,
    handler: &str,
    driver: CgroupDriver,
) -> Option<Launch> {
    let table = get(config, &["crio", "runtime", "runtimes", handler])?;
    let text = |key: &str| table.get(key)?.as_str().filter(|text| !text.is_empty());
    let program = text("runtime_path").unwrap_or(handler);
    Some(if text("runtime_type") == Some("vm") {
        shim_under_crio(program, text("runtime_config_path"))
    } else {
        Launch::Oci(runtime_under_crio(program, config, driver))
    })
}

fn shim_under_crio(shim: &str, config: Option<&str>) -> Launch {
    if is_gvisors_shim(shim) {
        Launch::Gvisor { config: config.map(Into::into) }
    } else {
        Launch::OtherShim { program: shim.into() }
    }
}

fn runtime_under_crio(program: &str, config: &Table, driver: CgroupDriver) -> OciRuntime {
    let no_pivot = get(config, &["crio", "runtime", "no_pivot"]) == Some(&true.into());
    let flag = |is_set: bool, flag: &str| if is_set { vec![flag.to_owned()] } else { Vec::new() };
    OciRuntime {
        program: program.into(),
        flags: flag(driver == CgroupDriver::Systemd, "--systemd-cgroup"),
        create_flags: flag(no_pivot, "--no-pivot"),
    }
}

/// The shim's path or name, as containerd works it out from the handler.
fn shim_of(handler: &LoadedHandler) -> Utf8PathBuf {
    if !handler.runtime_path.is_empty() {
        return handler.runtime_path.as_str().into();
    }
    let kind = handler.runtime_type.as_str();
    match Vec::from_iter(kind.rsplit('.'))[..] {
        [version, name, ..] if !kind.contains('/') => {
            format!("containerd-shim-{name}-{version}").into()
        }
        _ => kind.into(),
    }
}

fn is_gvisors_shim(type_or_path: &str) -> bool {
    type_or_path == GVISOR_TYPE || type_or_path.ends_with(GVISOR_SHIM)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn containerd(runtime_type: &str, declared_type: Option<&str>, options: Value) -> Launch {
        let runtime_type = runtime_type.to_owned();
        let handler = LoadedHandler { runtime_type, options, ..LoadedHandler::default() };
        launch_under_containerd(&handler, declared_type)
    }

    fn oci(program: &str, flags: &[&str], create_flags: &[&str]) -> Launch {
        let owned = |words: &[&str]| words.iter().map(|word| (*word).to_owned()).collect();
        let flags = owned(flags);
        let create_flags = owned(create_flags);
        Launch::Oci(OciRuntime { program: program.into(), flags, create_flags })
    }

    fn shim(program: &str) -> Launch {
        Launch::OtherShim { program: program.into() }
    }

    #[test]
    fn a_shim_is_found_as_containerd_finds_it() {
        let launch = |runtime_type: &str, runtime_path: &str| {
            let runtime_type = runtime_type.to_owned();
            let runtime_path = runtime_path.to_owned();
            let handler = LoadedHandler { runtime_type, runtime_path, ..LoadedHandler::default() };
            launch_under_containerd(&handler, None)
        };
        assert_eq!(launch("io.containerd.kata-qemu.v2", ""), shim("containerd-shim-kata-qemu-v2"));
        assert_eq!(launch("io.containerd.kata.v2", "/opt/shim"), shim("/opt/shim"));
        assert_eq!(launch("/opt/kata.4/shim", ""), shim("/opt/kata.4/shim"));
    }

    #[test]
    fn an_oci_runtime_is_called_as_the_runc_shim_calls_it() {
        let runc = |options| containerd("io.containerd.runc.v2", None, options);
        assert_eq!(runc(json!({"BinaryName": ""})), oci("runc", &[], &[]));
        let options = json!({"BinaryName": "/a", "systemdCgroup": true, "NoPivotRoot": true});
        assert_eq!(runc(options), oci("/a", &["--systemd-cgroup"], &["--no-pivot"]));
    }

    #[test]
    fn a_shim_that_containerd_1_6_names_by_its_path_is_known_by_its_class_or_its_file() {
        let declared = Some("io.containerd.runc.v2");
        assert_eq!(containerd("/opt/copy", declared, Value::Null), oci("runc", &[], &[]));
        assert_eq!(
            containerd("/opt/containerd-shim-runsc-v1", None, json!({"ConfigPath": "/a"})),
            Launch::Gvisor { config: Some("/a".into()) }
        );
        assert_eq!(containerd("/opt/copy", None, Value::Null), shim("/opt/copy"));
    }

    #[test]
    fn crio_looks_a_handler_with_no_path_up_by_its_name() {
        let config: Table = "[crio.runtime.runtimes]\ncrun = {}\n\
            kata = {runtime_type = 'vm', runtime_path = '/containerd-shim-kata-v2'}"
            .parse()
            .unwrap();
        let launch = |handler| launch_under_crio(&config, handler, CgroupDriver::Systemd);
        assert_eq!(launch("crun"), Some(oci("crun", &["--systemd-cgroup"], &[])));
        assert_eq!(launch("kata"), Some(shim("/containerd-shim-kata-v2")));
        assert_eq!(launch("absent"), None);
    }
}
