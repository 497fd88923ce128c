//! The runtimes whose limits are known, told by their names.

use camino::Utf8Path;
use shimwright_api::Binary;

/// The shims that runwasi's makers and Spin's build on its library.
const RUNWASI_SHIMS: [&str; 5] = ["spin", "wamr", "wasmedge", "wasmer", "wasmtime"];

/// A runtime whose limits are known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    /// crun.
    Crun,
    /// gVisor, as a shim or as the OCI runtime runsc.
    Gvisor,
    /// A Wasm shim that is built on runwasi.
    Runwasi,
    /// youki.
    Youki,
}

impl Family {
    /// The family of a class's binary. A shim's type says more than its file's name does.
    pub fn of(binary: &Binary) -> Option<Self> {
        match binary {
            Binary::Shim(shim) => {
                Self::of_shim(shim.r#type.as_ref().map_or(shim.path.as_str(), |kind| kind.as_str()))
            }
            Binary::OciRuntime(runtime) => Self::of_oci_runtime(runtime.path.as_str()),
            Binary::Existing(_) => None,
        }
    }

    /// The family of a handler that the daemon has loaded, by its `runtime_type` and `BinaryName`.
    pub fn of_loaded(runtime_type: &str, binary_name: Option<&str>) -> Option<Self> {
        Self::of_shim(runtime_type).or_else(|| Self::of_oci_runtime(binary_name?))
    }

    /// `shim` is a type, such as `io.containerd.runsc.v1`, or a path.
    fn of_shim(shim: &str) -> Option<Self> {
        let file = Utf8Path::new(shim).file_name()?;
        let (name, _version) = match file.strip_prefix("containerd-shim-") {
            Some(rest) => rest.rsplit_once('-')?,
            None => file.strip_prefix("io.containerd.")?.rsplit_once('.')?,
        };
        match name {
            "runsc" => Some(Self::Gvisor),
            _ => RUNWASI_SHIMS.contains(&name).then_some(Self::Runwasi),
        }
    }

    fn of_oci_runtime(path: &str) -> Option<Self> {
        match Utf8Path::new(path).file_name()? {
            "crun" => Some(Self::Crun),
            "runsc" => Some(Self::Gvisor),
            "youki" => Some(Self::Youki),
            _ => None,
        }
    }
}

impl std::fmt::Display for Family {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Crun => "crun",
            Self::Gvisor => "gVisor",
            Self::Runwasi => "a Wasm shim",
            Self::Youki => "youki",
        })
    }
}
