//! How a handler's containers are run, going by its entry in the daemon's config.

use camino::Utf8PathBuf;
use toml::Table;

/// How a handler starts its containers.
#[derive(Debug, Clone, PartialEq)]
pub enum Launch {
    /// The runc shim, or conmon, calls an OCI runtime anew for each step.
    Oci(OciRuntime),
    /// gVisor's shim reads its config anew for each container, and calls the runsc that it names.
    Gvisor {
        /// The shim's config file, if the handler names one.
        config: Option<Utf8PathBuf>,
    },
    /// Any other shim. It may boot a virtual machine, or run only WebAssembly.
    OtherShim {
        /// Absolute, or a name on the daemon's `PATH`.
        program: Utf8PathBuf,
    },
}

/// A program with runc's command line.
#[derive(Debug, Clone, PartialEq)]
pub struct OciRuntime {
    /// Absolute, or a name on the daemon's `PATH`.
    pub program: Utf8PathBuf,
    /// The flags that come before each command.
    pub flags: Vec<String>,
    /// The flags of the command that creates a container.
    pub create_flags: Vec<String>,
}

impl OciRuntime {
    /// The runsc that gVisor's shim calls with this config. `None` if the shim could not read it.
    pub fn of_gvisor(config: &str) -> Option<Self> {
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
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gvisors_shim_calls_the_runsc_of_its_config_with_no_log_for_each_container() {
        assert_eq!(OciRuntime::of_gvisor("").unwrap().program, "runsc");
        assert_eq!(OciRuntime::of_gvisor("not TOML"), None);

        let config = "binary_name = '/opt/runsc'\n[runsc_config]\n\
            network = 'host'\ndebug-log = '/var/log/%ID%/'";
        let runsc = OciRuntime::of_gvisor(config).unwrap();
        assert_eq!(runsc.program, "/opt/runsc");
        assert_eq!(runsc.flags, ["--network=host"]);
    }
}
