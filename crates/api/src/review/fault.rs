//! One fault of a NodeRuntime.

/// Something in a NodeRuntime for which the API server or the operator would refuse it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// The [JSON pointer](crate::pointer) of the field, from the NodeRuntime. The field itself may
    /// be missing.
    pub pointer: String,
    /// What is wrong with the field.
    pub message: String,
}

impl Fault {
    pub(super) fn new(pointer: impl Into<String>, message: impl Into<String>) -> Self {
        Self { pointer: pointer.into(), message: message.into() }
    }
}
