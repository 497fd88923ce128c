//! How a handler's containers are run, going by its entry in the daemon's config. No I/O.

use camino::Utf8PathBuf;
use serde_json::Value;
use shimwright_containerd_config::tables::get;
use shimwright_cri::{CgroupDriver, LoadedHandler};
use toml::Table;

const GVISOR_TYPE: &str = "io.containerd.runsc.v1";
const GVISOR_SHIM: &str = "containerd-shim-runsc-v1";

/// How a handler starts its containers.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Launch {
    /// The runc shim, or conmon, calls an OCI runtime anew for each step.
    Oci(OciRuntime),
    /// gVisor's shim reads its config anew for each container, and calls the runsc that it names.
    Gvisor { config: Option<Utf8PathBuf> },
    /// Any other shim. It may boot a virtual machine, or run only WebAssembly.
    OtherShim {
        /// Absolute, or a name on the daemon's `PATH`.
        program: Utf8PathBuf,
    },
}

/// A program with runc's command line.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct OciRuntime {
    /// Absolute, or a name on the daemon's `PATH`.
    pub(crate) program: Utf8PathBuf,
    /// The flags that come before each command.
    pub(crate) flags: Vec<String>,
    /// The flags of the command that creates a container.
    pub(crate) create_flags: Vec<String>,
}

impl Launch {
    /// The launch of a handler that containerd has loaded. `declared_type` is the `shim.type` of
    /// the handler's class. That is needed on containerd 1.6, whose config has the shim's path in
    /// place of its type.
    pub(crate) fn of_containerd(handler: &LoadedHandler, declared_type: Option<&str>) -> Self {
        let text = |name| handler.option(name)?.as_str().filter(|text| !text.is_empty());
        let flags = |known: &[(&str, &str)]| -> Vec<String> {
            let is_set = |option| handler.option(option) == Some(&Value::Bool(true));
            let set = known.iter().filter(|(option, _)| is_set(option));
            set.map(|(_, flag)| (*flag).to_owned()).collect()
        };
        let kind = declared_type.unwrap_or(&handler.runtime_type);
        if kind.starts_with("io.containerd.runc.") {
            Self::Oci(OciRuntime {
                program: text("BinaryName").unwrap_or("runc").into(),
                flags: flags(&[("SystemdCgroup", "--systemd-cgroup")]),
                create_flags: flags(&[
                    ("NoPivotRoot", "--no-pivot"),
                    ("NoNewKeyring", "--no-new-keyring"),
                ]),
            })
        } else if [kind, &handler.runtime_path].into_iter().any(is_gvisors_shim) {
            Self::Gvisor { config: text("ConfigPath").map(Into::into) }
        } else {
            Self::OtherShim { program: shim_of(handler) }
        }
    }

    /// The launch of one of CRI-O's handlers. `config` is all that CRI-O has loaded. `None` if it
    /// has no such handler.
    pub(crate) fn of_crio(config: &Table, handler: &str, driver: CgroupDriver) -> Option<Self> {
        let table = get(config, &["crio", "runtime", "runtimes", handler])?;
        let text = |key: &str| table.get(key)?.as_str().filter(|text| !text.is_empty());
        let program = text("runtime_path").unwrap_or(handler);
        Some(if text("runtime_type") == Some("vm") {
            Self::of_crio_shim(program, text("runtime_config_path"))
        } else {
            Self::Oci(OciRuntime::under_crio(program, config, driver))
        })
    }

    fn of_crio_shim(shim: &str, config: Option<&str>) -> Self {
        if is_gvisors_shim(shim) {
            Self::Gvisor { config: config.map(Into::into) }
        } else {
            Self::OtherShim { program: shim.into() }
        }
    }
}

impl OciRuntime {
    /// The runsc that gVisor's shim calls with this config. `None` if the shim could not read it.
    pub(crate) fn of_gvisor(config: &str) -> Option<Self> {
        let config: Table = config.parse().ok()?;
        let program = config.get("binary_name").and_then(toml::Value::as_str);
        let settings = config.get("runsc_config").and_then(toml::Value::as_table);
        let flags = settings.into_iter().flatten().filter_map(|(name, value)| {
            // A value with `%ID%` names a log for each container, which would be left behind.
            let value = value.as_str().filter(|value| !value.contains("%ID%"))?;
            Some(format!("--{name}={value}"))
        });
        Some(Self {
            program: program.filter(|name| !name.is_empty()).unwrap_or("runsc").into(),
            flags: flags.collect(),
            create_flags: Vec::new(),
        })
    }

    fn under_crio(program: &str, config: &Table, driver: CgroupDriver) -> Self {
        let no_pivot = get(config, &["crio", "runtime", "no_pivot"]) == Some(&true.into());
        let flag =
            |is_set: bool, flag: &str| if is_set { vec![flag.to_owned()] } else { Vec::new() };
        Self {
            program: program.into(),
            flags: flag(driver == CgroupDriver::Systemd, "--systemd-cgroup"),
            create_flags: flag(no_pivot, "--no-pivot"),
        }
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
        Launch::of_containerd(&handler, declared_type)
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
            Launch::of_containerd(&handler, None)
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
        let launch = |handler| Launch::of_crio(&config, handler, CgroupDriver::Systemd);
        assert_eq!(launch("crun"), Some(oci("crun", &["--systemd-cgroup"], &[])));
        assert_eq!(launch("kata"), Some(shim("/containerd-shim-kata-v2")));
        assert_eq!(launch("absent"), None);
    }
}
