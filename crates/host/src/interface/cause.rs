//! The causes that an error keeps as its source.

use std::sync::Arc;

pub(crate) use shimwright_node_plan::cause::Cause;

/// A cause that several errors may have.
pub(crate) type SharedCause = Arc<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error("{context}: {cause}")]
struct InContext {
    context: String,
    #[source]
    cause: Cause,
}

/// Puts `context` before the message of `cause`, which stays the source.
pub(crate) fn in_context(context: impl Into<String>, cause: impl Into<Cause>) -> Cause {
    Box::new(InContext { context: context.into(), cause: cause.into() })
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[test]
    fn a_cause_in_context_is_printed_once_and_keeps_its_type() {
        let error = in_context("starting runc", io::Error::other("it is gone"));
        assert_eq!(error.to_string(), "starting runc: it is gone");
        assert!(error.source().unwrap().is::<io::Error>());
    }
}
