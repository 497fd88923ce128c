//! Why a config cannot be loaded or edited.

use camino::Utf8PathBuf;

/// The largest config file that is loaded.
pub const MAX_FILE_BYTES: usize = 1 << 20;

/// Why a config cannot be loaded or edited. A message already includes its source's message.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("cannot read {0}: {1}")]
    Read(Utf8PathBuf, #[source] std::io::Error),
    #[error("{0} is larger than {limit} MiB, which no containerd config needs", limit = MAX_FILE_BYTES >> 20)]
    TooLarge(Utf8PathBuf),
    #[error("{0} leads to more than {1} imported files; narrow its imports")]
    TooManyImports(Utf8PathBuf, usize),
    #[error("{file} is not valid TOML, at line {line}: {}; mend the file", .cause.message())]
    Parse {
        file: Utf8PathBuf,
        line: usize,
        #[source]
        cause: Box<toml::de::Error>,
    },
    #[error(
        "{file} imports {import}, which is missing; containerd will not start until that is mended"
    )]
    MissingImport { file: Utf8PathBuf, import: Utf8PathBuf },
    #[error(
        "{file} has version = {version}, and only the numbers 1 to 4, with no quotes, are known; mend the file, or upgrade Shimwright"
    )]
    UnknownVersion { file: Utf8PathBuf, version: String },
    #[error("{0} turns the CRI plugin off; take it out of disabled_plugins")]
    CriDisabled(Utf8PathBuf),
    #[error("{file}: {key} is not a table, so no handler can go under it; mend the file")]
    NotATable { file: Utf8PathBuf, key: String },
    #[error(
        "{file} already defines the handler {handler}; choose another handler name, use `existing` for this class, or take it over with `adopt` unless it is the distribution's own"
    )]
    HandlerTaken { file: Utf8PathBuf, handler: String },
    #[error(
        "the handler runc is containerd's own; choose another handler name, or use `existing` for this class"
    )]
    BuiltInHandler,
    #[error(
        "{file} makes {handler} the default handler, and containerd would serve no CRI without it; set default_runtime_name to another first"
    )]
    DefaultHandler { file: Utf8PathBuf, handler: String },
    #[error("the handler {0} is asked for twice; give each its own name")]
    DuplicateHandler(String),
    #[error(
        "handler {0}: containerd 1.6 cannot give options, SystemdCgroup included, to a runc shim other than its own; use ociRuntime, or containerd 1.7 or later"
    )]
    RuncShimOptions(String),
    #[error(
        "{0} is laid out so that it cannot be edited without changing other settings; please report this, with the file"
    )]
    Uneditable(Utf8PathBuf),
    #[error(
        "handler {0}: containerd 1.6 cannot give a handler a snapshotter; set requires.containerd to '>=1.7', and perhaps replaceContainerd"
    )]
    HandlerSnapshotter(String),
    #[error(
        "{file} still has snapshotter = {name:?}, which is to be removed; take that out first, or the class that sets it"
    )]
    SnapshotterInUse { file: Utf8PathBuf, name: String },
    #[error("{file} already defines {key}; give the snapshotter another name, or take that out")]
    SettingTaken { file: Utf8PathBuf, key: String },
    #[error(
        "{file} is generated, and {key} cannot be set from outside its template; set it to {value} there yourself"
    )]
    Unsettable { file: Utf8PathBuf, key: String, value: String },
    #[error("containerd.config is not valid TOML: {}", .0.message())]
    Values(#[source] Box<toml::de::Error>),
    #[error("containerd.config may not set {key}: {why}")]
    RefusedKey { key: String, why: &'static str },
    #[error("{0} is there already, and is not Shimwright's; move it")]
    Foreign(Utf8PathBuf),
    #[error("{0} has only one of the two comments that enclose Shimwright's part; mend the file")]
    Unenclosed(Utf8PathBuf),
    #[error("{0} has not been generated yet; start its service once")]
    NotGenerated(Utf8PathBuf),
}

/// Prepares a parser's error to be kept as a source. The error would otherwise quote the config,
/// which may hold a registry's password.
pub(crate) fn without_input(mut error: toml::de::Error) -> Box<toml::de::Error> {
    error.set_input(None);
    Box::new(error)
}
