//! Keeps a user's text as it is in a container's command, arguments and environment.

/// Doubles each `$`, or Kubernetes would expand a `$(NAME)` and halve a `$$`.
pub(super) fn literal(text: &str) -> String {
    text.replace('$', "$$")
}
