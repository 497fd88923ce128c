//! Why an import fails.

use shimwright_api::{MAX_MANIFEST_BYTES, Name};

/// An error of a parser or a validator, or a sentence of the importer's own.
pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a stream of documents cannot be converted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("it is larger than {} MiB; import its documents one at a time", MAX_MANIFEST_BYTES >> 20)]
    TooLarge,
    #[error("it is not valid YAML or JSON: {0}")]
    Syntax(#[source] Cause),
    #[error(
        "it holds no Shim, CcRuntime, KataConfig or Onload, and no values of kata-deploy's; for those, use `helm get values --all`"
    )]
    Empty,
    #[error("{document}: {field}: {cause}")]
    Field {
        document: String,
        field: String,
        #[source]
        cause: Cause,
    },
    #[error("{document} would make a NodeRuntime that is not valid: {cause}")]
    Invalid {
        document: String,
        #[source]
        cause: Cause,
    },
    #[error("two documents would make the NodeRuntime {0}; rename one")]
    Duplicate(Name),
}
