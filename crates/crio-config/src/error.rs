//! Why no drop-in can be written.

use camino::Utf8PathBuf;

/// The largest config file that is loaded.
pub const MAX_FILE_BYTES: usize = 1 << 20;

/// Why no drop-in can be written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("{0} is larger than {limit} MiB, which no CRI-O config needs", limit = MAX_FILE_BYTES >> 20)]
    TooLarge(Utf8PathBuf),
    #[error("{file} is not valid TOML, at line {line}: {}; mend the file", .cause.message())]
    Parse {
        file: Utf8PathBuf,
        line: usize,
        #[source]
        cause: Box<toml::de::Error>,
    },
    #[error(
        "{file} already defines the handler {handler}; choose another handler name, use `existing` for this class, or take it over with `adopt`"
    )]
    HandlerTaken { file: Utf8PathBuf, handler: String },
    #[error(
        "the handler {0} is CRI-O's own; choose another handler name, or use `existing` for this class"
    )]
    BuiltInHandler(String),
    #[error(
        "{0} is the default handler, and CRI-O would not start without it; set default_runtime to another first"
    )]
    DefaultHandler(String),
    #[error("the handler {0} is asked for twice; give each its own name")]
    DuplicateHandler(String),
    #[error("crio.config is not valid TOML: {}", .0.message())]
    Settings(#[source] Box<toml::de::Error>),
    #[error("crio.config may not set {key}: {why}")]
    RefusedKey { key: String, why: &'static str },
    #[error(
        "CRI-O does not know {key}, and would ignore it; the nearest key that it knows is {nearest}"
    )]
    UnknownKey { key: String, nearest: String },
    #[error("CRI-O would not load {0} from the drop-in; take it out of any later drop-in")]
    NotSet(String),
    #[error("the drop-in would also change {0}")]
    SideEffect(String),
    #[error("CRI-O would not load the handler {0} from the drop-in")]
    NotLoaded(String),
}
